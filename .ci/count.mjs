// Prints how many tests of a vitest report passed, failed and were skipped.
// Vitest also calls a test skipped when the filter left it out. Those belong to another step, so they do not count.
import { existsSync, readFileSync } from 'node:fs';

const [report, filter] = process.argv.slice(2);
const terms = filter ? filter.split(' and ') : [];
const isChosen = ({ tags }) =>
  terms.every((term) => (term.startsWith('!') ? !tags.includes(term.slice(1)) : tags.includes(term)));

const files = existsSync(report) ? JSON.parse(readFileSync(report, 'utf8')).testResults : [];
const tests = files.flatMap((file) => file.assertionResults).filter(isChosen);
const [passed, failed] = ['passed', 'failed'].map((wanted) => tests.filter(({ status }) => status === wanted).length);
console.log(`${passed} ${failed} ${tests.length - passed - failed}`);
