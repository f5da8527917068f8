import { json } from 'node:stream/consumers';
import { parseArgs } from 'node:util';

const text = { type: 'string' };
const { where, sort, limit, columns } = parseArgs({
  options: { where: text, sort: text, limit: text, columns: text },
}).values;
let rows = await json(process.stdin);
const known = [...new Set(rows.flatMap(Object.keys))];

function fail(message) {
  console.error(message);
  process.exit(1);
}

function column(given) {
  const name = given.trim();
  if (known.length > 0 && !known.includes(name)) fail(`There is no column "${name}". There are: ${known.join(', ')}`);
  return name;
}

function compare(a, b) {
  if (typeof a === 'number' && b !== '' && !Number.isNaN(Number(b))) return a - Number(b);
  return String(a) < String(b) ? -1 : Number(String(a) > String(b));
}

const TESTS = {
  '=': (cell, value) => compare(cell ?? '', value) === 0,
  '!=': (cell, value) => compare(cell ?? '', value) !== 0,
  '<': (cell, value) => cell !== null && compare(cell, value) < 0,
  '<=': (cell, value) => cell !== null && compare(cell, value) <= 0,
  '>': (cell, value) => cell !== null && compare(cell, value) > 0,
  '>=': (cell, value) => cell !== null && compare(cell, value) >= 0,
  '~': (cell, value) => `${cell ?? ''}`.toLowerCase().includes(value.toLowerCase()),
};

if (where) {
  const [, given, operator, value] = /^(.+?)(!=|<=|>=|[=<>~])(.*)$/s.exec(where) ?? fail('Write where as price>10.');
  const name = column(given);
  rows = rows.filter((row) => TESTS[operator](row[name] ?? null, value.trim()));
}
if (sort) {
  const [name, direction] = [column(sort.replace(/^-/, '')), sort.startsWith('-') ? -1 : 1];
  const isEmpty = (row) => (row[name] ?? null) === null;
  rows.sort((a, b) => isEmpty(a) - isEmpty(b) || direction * compare(a[name], b[name]));
}
if (limit) rows = Number(limit) >= 0 ? rows.slice(0, Number(limit)) : fail('The limit must be 0 or more.');
if (columns) {
  const names = columns.split(',').map(column);
  rows = rows.map((row) => Object.fromEntries(names.map((name) => [name, row[name] ?? null])));
}
console.log(JSON.stringify(rows));
