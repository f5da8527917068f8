import { json } from 'node:stream/consumers';
import { parseArgs } from 'node:util';
import { isNumberOrDate, readerOf, readValue } from './order.mjs';

const text = { type: 'string' };
const { where, sort, limit, columns, format } = parseArgs({
  options: { where: text, sort: text, limit: text, columns: text, format: text },
}).values;
const input = await json(process.stdin);
const known = [...new Set(input.flatMap(Object.keys))];

function fail(message) {
  throw new Error(message);
}

function column(given) {
  const name = given.trim();
  if (known.length > 0 && !known.includes(name)) fail(`There is no column "${name}". There are: ${known.join(', ')}`);
  return name;
}

const isEmpty = (cell) => (cell ?? '') === '';
const cellsOf = (rows, name) => rows.map((row) => row[name]).filter((cell) => !isEmpty(cell));
const compare = (a, b) => (a < b ? -1 : Number(a > b));

const TESTS = {
  '=': (order) => order === 0,
  '!=': (order) => order !== 0,
  '<': (order) => order < 0,
  '<=': (order) => order <= 0,
  '>': (order) => order > 0,
  '>=': (order) => order >= 0,
};

function filtered(rows) {
  const [, given, operator, rest] = /^(.+?)(!=|<=|>=|[=<>~])(.*)$/s.exec(where) ?? fail('Write where as price>10.');
  const name = column(given);
  const value = rest.trim();
  const textOf = (row) => `${row[name] ?? ''}`;
  if (operator === '~') return rows.filter((row) => textOf(row).toLowerCase().includes(value.toLowerCase()));

  const test = TESTS[operator];
  const cells = cellsOf(rows, name);
  const isEquality = operator === '=' || operator === '!=';
  // An exact match is taken as it is, which tells version 4.1 from 4.10.
  if (isEquality && (cells.includes(value) || !isNumberOrDate(value)))
    return rows.filter((row) => test(compare(textOf(row), value)));
  if (cells.length === 0) return operator === '!=' ? rows : [];

  const read = readerOf(name, cells, format);
  if (read === String && format !== 'text' && !isEquality && isNumberOrDate(value)) {
    const cell = JSON.stringify(cells.find((each) => !isNumberOrDate(each)) ?? cells[0]);
    fail(`${cell} in the column "${name}" cannot be compared with ${value}. To compare as text, add format=text.`);
  }
  const wanted = readValue(name, value, read);
  return rows.filter((row) => (isEmpty(row[name]) ? operator === '!=' : test(compare(read(row[name]), wanted))));
}

function sorted(rows) {
  const name = column(sort.replace(/^-/, ''));
  const direction = sort.startsWith('-') ? -1 : 1;
  const read = readerOf(name, cellsOf(rows, name), format);
  const keyed = rows.filter((row) => !isEmpty(row[name])).map((row) => ({ row, key: read(row[name]) }));
  keyed.sort((a, b) => direction * compare(a.key, b.key));
  return [...keyed.map(({ row }) => row), ...rows.filter((row) => isEmpty(row[name]))];
}

function query() {
  let rows = where ? filtered(input) : input;
  if (sort) rows = sorted(rows);
  if (limit) rows = Number(limit) >= 0 ? rows.slice(0, Number(limit)) : fail('The limit must be 0 or more.');
  if (!columns) return rows;
  const names = columns.split(',').map(column);
  return rows.map((row) => Object.fromEntries(names.map((name) => [name, row[name] ?? null])));
}

try {
  console.log(JSON.stringify(query()));
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}
