import { Readable } from 'node:stream';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Place, readContent } from './content.js';
import { Excerpt, readPage } from './output.js';
import { PAGE_BYTES } from './text.js';

const piece = fc.string({ unit: fc.constantFrom('a', 'é', '€', '😀', '\n'), minLength: 1 });
const text = fc.tuple(piece, piece, fc.nat(9000)).map(([start, rest, times]) => start + rest.repeat(times));
const size = fc.integer({ min: 500, max: 70_000 });
const runs = { numRuns: 40 };

function chunksOf(bytes: Buffer, each: number) {
  return Array.from({ length: Math.ceil(bytes.length / each) }, (_, at) => bytes.subarray(at * each, (at + 1) * each));
}

function eventsOf(whole: string, each: number, from = 0) {
  const chunks = chunksOf(Buffer.from(whole).subarray(from), each);
  return chunks.map((data, at) => ({ type: 'stdout' as const, offset: from + at * each, data }));
}

const read = (bytes: Buffer, place = {}, each = 1000) =>
  readContent(Readable.from(chunksOf(bytes, each)), Place.parse(place));

test("a file's pages are bounded, and join up to the file", () =>
  fc.assert(
    fc.asyncProperty(text, size, async (whole, each) => {
      let joined = '';
      for (let offset = 0; offset !== null; ) {
        const page = await read(Buffer.from(whole), { offset }, each);
        expect(Buffer.byteLength(page.text)).toBeLessThanOrEqual(PAGE_BYTES);
        expect(page.line).toBe(joined.split('\n').length);
        [joined, offset] = [joined + page.text, page.next_offset];
      }
      expect(joined).toBe(whole);
    }),
    runs,
  ));

test("an excerpt's offset leads to the pages that it left out", () =>
  fc.assert(
    fc.asyncProperty(text, size, async (whole, each) => {
      const excerpt = new Excerpt(0);
      for (const event of eventsOf(whole, each)) excerpt.add(event);
      const { stdout, truncated } = excerpt.output;
      const [head, offset, tail = ''] = stdout.split(/\n\[.* offset (\d+)\.\]\n/);
      expect(whole.endsWith(tail)).toBe(true);
      let joined = head;
      for (let page = { truncated, next_offset: Number(offset), stdout }; page.truncated; joined += page.stdout) {
        page = await readPage(Readable.from(eventsOf(whole, each, page.next_offset)), page.next_offset);
        expect(Buffer.byteLength(page.stdout)).toBeLessThanOrEqual(PAGE_BYTES + 3);
      }
      expect(joined).toBe(whole);
    }),
    runs,
  ));

test('a gap shows in the text of an excerpt and of a page', async () => {
  const events = [{ type: 'gap' as const, offset: 0, bytes: 7, paused: false }, ...eventsOf('0123456789', 5, 7)];
  const excerpt = new Excerpt(0);
  for (const event of events) excerpt.add(event);
  const shown = { stdout: '[7 bytes of the output are no longer kept.]\n789', lost_bytes: 7, next_offset: 10 };
  expect(excerpt.output).toMatchObject({ ...shown, truncated: true });
  expect(await readPage(Readable.from(events), 0)).toMatchObject(shown);
});

test('a byte order mark and UTF-16 read as plain text does, and an empty file is text', async () => {
  for (const encoding of ['utf8', 'utf16le'] as const)
    expect(await read(Buffer.from('\uFEFFcafé\r\n', encoding))).toMatchObject({ text: 'café\r\n', next_offset: null });
  expect(await read(Buffer.from('\uFEFFcafé', 'utf16le').swap16())).toMatchObject({ text: 'café' });
  expect(await read(Buffer.alloc(0), { line: 9 })).toMatchObject({ text: '', next_offset: null });
});

test.each(['café au lait', 'café'])(
  '%s in Latin-1 is refused, and not shown with its letters replaced',
  async (text) => {
    expect(await read(Buffer.from(text, 'latin1'))).toEqual({ kind: 'other', what: expect.stringContaining('UTF-8') });
  },
);

test('an image is known by its bytes, and one that no model takes is refused', async () => {
  const starts = { jpeg: '\xff\xd8\xff\xe0', gif: 'GIF89a', webp: 'RIFF\n\0\0\0WEBP' };
  for (const [type, start] of Object.entries(starts))
    expect(await read(Buffer.from(start, 'latin1'))).toMatchObject({ kind: 'image', type: `image/${type}` });
  expect(await read(Buffer.alloc(4 << 20, 'GIF89a'))).toMatchObject({ kind: 'other' });
});
