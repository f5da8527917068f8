import { parseArgs } from 'node:util';
import { parseCount } from '../src/api/units.js';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { rounds: { type: 'string' }, publish: { type: 'string' } },
});

export const options = {
  suites: positionals,
  /** No comparison has more rounds than this. */
  maxRounds: values.rounds === undefined ? Number.POSITIVE_INFINITY : Math.max(1, parseCount(values.rounds, 10_000)),
  /** A file with a run's output, to carry into the docs. Nothing is measured then. */
  publish: values.publish,
};
