// The little of DNS (RFC 1035) that a server needs which answers one question, with one address or none.

const HEADER_BYTES = 12;
const MAX_LABEL_BYTES = 63;
const TYPE_A = 1;
const CLASS_IN = 1;
const RESPONSE = 0x8000;
const RECURSION_DESIRED_AND_AVAILABLE = 0x0180;
const NO_SUCH_NAME = 3;
/** The answer's name, as a DNS compression pointer to the question's name, which follows the header. */
const SAME_NAME = [0xc0, HEADER_BYTES];
const TTL_SECONDS = 1;

export interface Question {
  name: string;
  /** The query, up to the end of its first question. */
  bytes: Buffer;
}

/** Gives nothing for a malformed query. */
export function readQuestion(query: Buffer): Question | undefined {
  if (query.length < HEADER_BYTES || query.readUInt16BE(2) & RESPONSE || query.readUInt16BE(4) === 0) return undefined;
  const labels: string[] = [];
  let at = HEADER_BYTES;
  for (let length = query[at++]; length !== 0; length = query[at++]) {
    if (length === undefined || length > MAX_LABEL_BYTES) return undefined;
    labels.push(query.toString('utf8', at, at + length));
    at += length;
  }
  // The type and the class follow.
  return at + 4 <= query.length ? { name: labels.join('.'), bytes: query.subarray(0, at + 4) } : undefined;
}

/** With no address, the name does not exist. With one, it exists, and has no record of another type than A. */
export function answerTo({ bytes }: Question, address: string | undefined): Buffer {
  const octets = bytes.readUInt16BE(bytes.length - 4) === TYPE_A ? address?.split('.').map(Number) : undefined;
  const record = octets
    ? [...SAME_NAME, 0, TYPE_A, 0, CLASS_IN, 0, 0, 0, TTL_SECONDS, 0, octets.length, ...octets]
    : [];
  const reply = Buffer.concat([bytes, Buffer.from(record)]).fill(0, 4, HEADER_BYTES);
  reply.writeUInt16BE(RESPONSE | RECURSION_DESIRED_AND_AVAILABLE | (address ? 0 : NO_SUCH_NAME), 2);
  // The numbers of questions and of answers.
  reply.writeUInt16BE(1, 4);
  reply.writeUInt16BE(octets ? 1 : 0, 6);
  return reply;
}
