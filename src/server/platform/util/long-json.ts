// JSON.parse and JSON.stringify hold the server's thread until they end, which for a list of 200,000 files is up to half
// a second. These hand them the text a piece at a time.

import { KiB, LIMITS, MiB } from '../../../api/limits.js';
import { createPacer, paced } from '../../../protocol/pace.js';

const PIECE = 256 * KiB;
const ITEMS_AT_ONCE = 1000;
const BULKY_CHARACTERS = MiB;
const [QUOTE, BACKSLASH, COMMA, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from('"\\,[]{}');
const MEMBER_NAME = /^\s*"(?:[^"\\]|\\.)*"\s*:/;
const MEMBER_NAME_BYTES = 4 * KiB;

/** Whether a text or a list is worth writing in pieces. */
export function isLong(value: unknown): boolean {
  return typeof value === 'string' ? value.length > PIECE : Array.isArray(value) && value.length > ITEMS_AT_ONCE;
}

/** Whether a value holds much text in all, as a page of large items does, though no part of it need be long. */
export function isBulky(value: object): boolean {
  let left = BULKY_CHARACTERS;
  function usesUp(part: unknown): boolean {
    left -= typeof part === 'string' ? part.length + 1 : 1;
    return left < 0 || (typeof part === 'object' && part !== null && Object.values(part).some(usesUp));
  }
  return usesUp(value);
}

function* stringifyText(text: string): Generator<string> {
  yield '"';
  for (let at = 0, end = 0; at < text.length; at = end) {
    end = at + PIECE + ((text.codePointAt(at + PIECE - 1) ?? 0) > 0xffff ? 1 : 0);
    yield JSON.stringify(text.slice(at, end)).slice(1, -1);
  }
  yield '"';
}

function* stringifyList(list: unknown[]): Generator<string> {
  const step = isLong(list) ? ITEMS_AT_ONCE : 1;
  yield '[';
  for (let at = 0; at < list.length; at += step) {
    if (at > 0) yield ',';
    if (step === 1) yield* stringify(list[at] ?? null);
    else yield JSON.stringify(list.slice(at, at + step)).slice(1, -1);
  }
  yield ']';
}

function* stringifyObject(object: Record<string, unknown>): Generator<string> {
  let separator = '';
  yield '{';
  for (const name of Object.keys(object)) {
    if (object[name] === undefined) continue;
    yield `${separator}${JSON.stringify(name)}:`;
    yield* stringify(object[name]);
    separator = ',';
  }
  yield '}';
}

function stringify(value: unknown): Iterable<string> {
  if (typeof value === 'string' && isLong(value)) return stringifyText(value);
  if (Array.isArray(value)) return stringifyList(value);
  const isPlain = value && Object.getPrototypeOf(value) === Object.prototype;
  return isPlain ? stringifyObject(value as Record<string, unknown>) : [JSON.stringify(value)];
}

function* joined(parts: Iterable<string>, end: string): Generator<Buffer> {
  let piece = '';
  for (const part of parts) {
    piece += part;
    if (piece.length < PIECE) continue;
    yield Buffer.from(piece);
    piece = '';
  }
  yield Buffer.from(piece + end);
}

/** What `JSON.stringify` gives, and then `end`. It is never held whole: escapes make binary output six times its size. */
export function stringifyLong(value: object, end = ''): AsyncGenerator<Buffer> {
  return paced(joined(stringify(value), end));
}

/** The offsets of the outermost brackets, and of the commas directly inside them. */
async function findCuts(json: Buffer, mostValues: number): Promise<number[]> {
  const cuts: number[] = [];
  const pace = createPacer();
  let [depth, values, inString] = [0, 0, false];
  for (let at = 0; at < json.length; await pace()) {
    for (const stop = Math.min(at + PIECE, json.length); at < stop; at++) {
      const byte = json[at];
      if (byte === QUOTE) inString = !inString;
      else if (inString) at += byte === BACKSLASH ? 1 : 0;
      else if (byte === CLOSE_LIST || byte === CLOSE_OBJECT) {
        if (--depth === 0) return cuts.concat(at);
      } else if (byte === COMMA || byte === OPEN_LIST || byte === OPEN_OBJECT) {
        if (byte !== COMMA) depth++;
        if (depth === 1) cuts.push(at);
        if (++values > mostValues || depth > LIMITS.jsonDepth) throw new RangeError('The JSON holds too much.');
      }
    }
  }
  return [];
}

/**
 * What `JSON.parse` gives. A few bytes can stand for a value that takes many, so a long text with over `mostValues`, or that
 * nests too deep, is a RangeError. It also refuses a long value under a name of over 4 KiB, and a long blank between two
 * brackets, which no writer of ours makes. Only tests choose `pieceBytes`.
 */
export async function parseLong(json: Buffer, mostValues = Infinity, pieceBytes = PIECE): Promise<unknown> {
  const [open, ...cuts] = json.length > pieceBytes ? await findCuts(json, mostValues) : [];
  const close = cuts.at(-1);
  if (open === undefined || close === undefined || close === open + 1) return JSON.parse(`${json}`);
  const whole: object = JSON.parse(`${json.subarray(0, open + 1)}${json.subarray(close)}`);
  const isList = Array.isArray(whole);
  const wrap = (members: Buffer | string): Record<string, unknown> =>
    JSON.parse(isList ? `[${members}]` : `{${members}}`);

  function add(part: object): void {
    if (Object.keys(part).length === 0) throw new SyntaxError('The JSON has a comma too many.');
    // An assignment would take a member named __proto__ for the prototype.
    if (!isList) Object.defineProperties(whole, Object.getOwnPropertyDescriptors(part));
    else for (const item of Object.values(part)) whole.push(item);
  }

  /** The member is first parsed with a 0 for its value, which checks its name. */
  async function parseMember(member: Buffer): Promise<object> {
    const [{ length } = ''] = (!isList && MEMBER_NAME.exec(member.toString('latin1', 0, MEMBER_NAME_BYTES))) || [];
    const part = wrap(`${member.subarray(0, length)}0`);
    for (const name of Object.keys(part)) part[name] = await parseLong(member.subarray(length), Infinity, pieceBytes);
    return part;
  }

  const pace = createPacer();
  let start = open + 1;
  for (const [index, cut] of cuts.entries()) {
    if ((cuts[index + 1] ?? Infinity) - start <= pieceBytes) continue;
    // This is one long member, or as many short ones as fit.
    const members = json.subarray(start, cut);
    add(members.length > pieceBytes ? await parseMember(members) : wrap(members));
    start = cut + 1;
    await pace();
  }
  return whole;
}
