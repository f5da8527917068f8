// Decides how the cells of a column compare. Numbers and dates often arrive as text, and text order is wrong for them.

/** `groups` are the characters that may stand between thousands. */
function numberWith(decimal, groups) {
  const whole = `\\d+|[1-9]\\d{0,2}(?:[${groups}]\\d{3})+`;
  const pattern = new RegExp(`^([+-]?)(${whole}|)(?:[${decimal}](\\d+))?([eE][+-]?\\d+)?$`);
  return (cell) => {
    if (typeof cell === 'number') return cell;
    const [, sign, digits, fraction = '', exponent = ''] = pattern.exec(cell) ?? [];
    if (!digits && !fraction) return undefined;
    const number = Number(`${sign}0${digits.replace(/\D/g, '')}.${fraction}${exponent}`);
    // Past this size, different integers become the same number.
    return exponent || Math.abs(number) <= Number.MAX_SAFE_INTEGER ? number : undefined;
  };
}

/** A date becomes ISO text, which sorts by time. One with a time zone is moved to UTC. */
function dateAs(order) {
  const time = /(?:[T ](?<hour>\d\d?)(?<rest>:\d\d(?::\d\d(?:\.\d+)?)?)(?<zone>Z|[+-]\d\d:?\d\d)?)?/;
  const pattern = new RegExp(`^${order.source}${time.source}$`);
  return (cell) => {
    const { year, month, day, hour = '0', rest = ':00', zone = 'Z' } = pattern.exec(cell)?.groups ?? {};
    const two = (digits = '') => digits.padStart(2, '0');
    return year
      ? (new Date(`${year}-${two(month)}-${two(day)}T${two(hour)}${rest}${zone}`).toJSON() ?? undefined)
      : undefined;
  };
}

const FORMATS = {
  point: numberWith('.', ",'’ \u00a0\u202f"),
  comma: numberWith(',', ".'’ \u00a0\u202f"),
  ymd: dateAs(/(?<year>\d{4})[-/.](?<month>\d\d?)[-/.](?<day>\d\d?)/),
  mdy: dateAs(/(?<month>\d\d?)[-/.](?<day>\d\d?)[-/.](?<year>\d{4})/),
  dmy: dateAs(/(?<day>\d\d?)[-/.](?<month>\d\d?)[-/.](?<year>\d{4})/),
  // These have a fixed width, and so sort as text.
  month: (cell) => (/^\d{4}-\d\d$/.test(cell) ? cell : undefined),
  time: (cell) => (/^\d\d:\d\d(:\d\d)?$/.test(cell) ? cell : undefined),
};
/** The pairs of formats that can read one cell in two ways. */
const RIVALS = { point: 'comma', comma: 'point', mdy: 'dmy', dmy: 'mdy' };

const CALENDAR_WORD = /\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)[a-z]*/gi;
const CURRENCY = new RegExp(`^(${Intl.supportedValuesOf('currency').join('|')}|[A-Z]{1,2}\\$)`);

/** Whether it starts as a number or a date does, such as "$5", "12 kg" or "April 25, 2024". */
function isQuantity(cell) {
  return /^\P{L}*\d/u.test(String(cell).replace(CURRENCY, '').replace(CALENDAR_WORD, ''));
}

export function isNumberOrDate(cell) {
  return Object.values(FORMATS).some((read) => read(cell) !== undefined);
}

/**
 * Finds the one format that fits all of a column's cells, which are not empty. `preferred` is the user's choice.
 * Returns a function from a cell to what it sorts by, which is `String` for text. Throws where it would have to guess.
 */
export function readerOf(name, cells, preferred) {
  if (preferred === 'text') return String;
  const formats = Object.keys(FORMATS).filter((format) => format !== RIVALS[preferred]);
  const unread = (format) => cells.filter((cell) => FORMATS[format](cell) === undefined);
  const [best, second] = formats
    .map((format) => ({ format, read: FORMATS[format], misfits: unread(format) }))
    .sort((a, b) => a.misfits.length - b.misfits.length);
  const where = (cell) => `${JSON.stringify(cell)} in the column "${name}"`;

  if (best.misfits.length > 0) {
    // A column of names may hold the odd "3M".
    const distinct = [...new Set(cells)];
    if (distinct.filter(isQuantity).length <= Math.max(1, distinct.length / 4) && !distinct.every(isQuantity))
      return String;
    throw new Error(
      `${where(best.misfits[0])} cannot be compared with the rest. ` +
        'Write them all as 1234.5 or as 2024-04-25, or compare them as text with format=text.',
    );
  }
  const doubtful = second.misfits.length === 0 && cells.find((cell) => best.read(cell) !== second.read(cell));
  if (!doubtful) return best.read;
  throw new Error(`${where(doubtful)} can be read in two ways. Add format=${best.format} or format=${second.format}.`);
}

/** The value of a condition may be written as the column's cells are, or as 1234.5, 2024-04-25, 2024-04 or 2024. */
export function readValue(name, value, read) {
  if (read === String) return value;
  const isDate = [FORMATS.ymd, FORMATS.mdy, FORMATS.dmy].includes(read);
  const date = isDate ? FORMATS.ymd(value.replace(/^\d{4}$/, '$&-01').replace(/^\d{4}-\d\d$/, '$&-01')) : undefined;
  const number = read === FORMATS.comma && !value.includes(',') ? FORMATS.point(value) : undefined;
  const [reading, ...others] = new Set([read(value), date, number].filter((each) => each !== undefined));
  if (reading !== undefined && others.length === 0) return reading;
  const why = others.length > 0 ? 'can be read in two ways' : 'is not written as its cells are';
  throw new Error(`The value "${value}" for the column "${name}" ${why}. Write it as 1234.5 or as 2024-04-25.`);
}
