import { pipeline } from 'node:stream/promises';
import { extract, type Header } from 'tar-stream';
import { messageOf, SandpenError } from '../api/errors.js';
import { LIMITS } from '../api/limits.js';
import { createPacer } from './pace.js';

export interface TarEntry {
  /** Its `name` and `linkname` hold one character for each byte, since a name need not be UTF-8. */
  header: Header;
  pax: Record<string, string | undefined>;
  /** Its `security.capability` attribute. */
  capabilities?: Buffer;
  /** Where the content starts in the tar. */
  offset: number;
  content: AsyncIterable<Uint8Array>;
}

const asBytes = (text: string): string => Buffer.from(text).toString('latin1');

/** The insides of tar-stream's reader. */
interface Parser {
  _header: { type: string };
  _decodeLongHeader(header: Buffer): void;
}

const CAPABILITIES = 'SCHILY.xattr.security.capability';

/** tar-stream decodes a pax header in one go, which holds the thread for as long as its records are many. */
function boundPaxHeaders(entries: object): void {
  const parser = entries as Parser;
  const decode = parser._decodeLongHeader.bind(parser);
  parser._decodeLongHeader = (header) => {
    // Docker ignores a global header too. tar-stream would copy its records for each later entry.
    if (parser._header.type === 'pax-global-header') return;
    // Each record has an equals sign.
    const signs = header.toString('latin1').split('=', LIMITS.paxRecords + 2).length - 1;
    if (signs > LIMITS.paxRecords) {
      const message = 'An entry of the tar has too many extended attributes.';
      throw new SandpenError('too_large', message, 'Make the archive again without them.');
    }
    decode(header);
  };
}

/** tar-stream reads every pax record as UTF-8, which spoils a binary one. So this takes them from the headers, in order. */
function collectCapabilities(entries: object): Buffer[] {
  const found: Buffer[] = [];
  const parser = entries as Parser;
  const decode = parser._decodeLongHeader.bind(parser);
  parser._decodeLongHeader = (header) => {
    const record = new RegExp(`(?:^|\\n)(\\d\\d) ${CAPABILITIES}=`).exec(header.toString('latin1'));
    if (record) {
      const start = record.index + record[0].length;
      const length = Number(record[1]) - record[0].trimStart().length - 1;
      found.push(Buffer.from(header.subarray(start, start + length)));
    }
    decode(header);
  };
  return found;
}

/** Ends only once `tar` has, so a check that the source makes at its end comes first. Its errors pass unchanged. */
export async function* tarEntries(tar: AsyncIterable<Uint8Array>): AsyncGenerator<TarEntry> {
  let failure: unknown;
  async function* source(): AsyncGenerator<Uint8Array> {
    try {
      yield* tar;
    } catch (error) {
      failure = error;
      throw error;
    }
  }
  function explain(error: unknown): unknown {
    if (error instanceof SandpenError) return error;
    const why = /header/i.test(messageOf(error)) ? 'it is not a tar, or a header is damaged' : 'it is cut short';
    return failure ?? new SandpenError('invalid_request', `The tar cannot be read: ${why}.`, 'Make the archive again.');
  }
  async function* contentOf(entry: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
    try {
      yield* entry;
    } catch (error) {
      throw explain(error);
    }
  }

  const entries = extract({ filenameEncoding: 'latin1' } as Parameters<typeof extract>[0]);
  const rawCapabilities = collectCapabilities(entries);
  boundPaxHeaders(entries);
  const pace = createPacer();
  const feeding = pipeline(source(), entries);
  feeding.catch(() => {});
  try {
    for await (const entry of entries) {
      const header = entry.header as Header & { byteOffset: number };
      const pax = (header.pax ?? {}) as TarEntry['pax'];
      if (pax.path) header.name = asBytes(pax.path);
      if (pax.linkpath) header.linkname = asBytes(pax.linkpath);
      const capabilities = CAPABILITIES in pax ? rawCapabilities.shift() : undefined;
      yield {
        header,
        pax,
        capabilities,
        offset: header.byteOffset,
        content: contentOf(entry as AsyncIterable<Uint8Array>),
      };
      entry.resume();
      await pace();
    }
    await feeding;
  } catch (error) {
    throw explain(error);
  }
}
