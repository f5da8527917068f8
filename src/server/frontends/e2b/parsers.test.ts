import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { setImmediate } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { allows } from '../../../api/hosts.js';
import { intersect, networkFor } from './control/network.js';
import { parseMetadata } from './control/queries.js';
import { envelope, openEnvelopes } from './envd/rpc.js';
import { filesIn } from './envd/transfers.js';
import { asAscii } from './interpreter.js';

const cuts = fc.array(fc.nat(300), { maxLength: 8 });

function inPieces(bytes: Buffer, offsets: number[]) {
  const ends = [...offsets, bytes.length].sort((a, b) => a - b);
  const pieces = ends.map((end, index) => bytes.subarray(ends[index - 1] ?? 0, end));
  return Readable.from(pieces.filter((piece) => piece.length > 0));
}

async function all<Item>(items: AsyncIterable<Item>) {
  const found: Item[] = [];
  for await (const item of items) found.push(item);
  return found;
}

test('messages come out of their envelopes however the bytes are cut, and half of one is an error', async () => {
  const messages = fc.array(
    fc.string({ unit: 'grapheme' }).map((text) => ({ text })),
    { minLength: 1 },
  );
  await fc.assert(
    fc.asyncProperty(messages, cuts, async (sent, offsets) => {
      const bytes = Buffer.concat(sent.map((message) => envelope(message)));
      expect(await all(openEnvelopes(inPieces(bytes, offsets)))).toEqual(sent);
      await expect(all(openEnvelopes(inPieces(bytes.subarray(0, -1), offsets)))).rejects.toThrow('in the middle');
    }),
  );
  await expect(all(openEnvelopes(Readable.from([Buffer.of(0, 255, 0, 0, 0)])))).rejects.toThrow('is over 4M');
});

test("a form's files keep their names and bytes, and a form that is cut short gives no part of a file as a whole one", async () => {
  // Some clients escape with a backslash and others do not, so one that is last, or doubled, has two readings.
  const name = fc
    .string({ unit: fc.constantFrom(...'a/. é日"\';=\n\\%'), minLength: 1 })
    .filter((text) => !/\\(\\|$)/.test(text));
  const files = fc.array(fc.tuple(name, fc.string({ unit: fc.constantFrom(...'\r\n-a'), size: 'medium' })), {
    minLength: 1,
    maxLength: 4,
  });
  await fc.assert(
    fc.asyncProperty(files, cuts, fc.nat(), async (sent, offsets, cut) => {
      const form = new FormData();
      for (const [filename, content] of sent) form.append('file', new Blob([content]), filename);
      const encoded = new Response(form);
      const bytes = Buffer.from(await encoded.arrayBuffer());
      async function read(body: Buffer, into: unknown[]) {
        for await (const { filename, content } of filesIn(
          inPieces(body, offsets),
          encoded.headers.get('content-type') ?? '',
        ))
          into.push([filename, `${await buffer(content)}`]);
        return into;
      }
      expect(await read(bytes, [])).toEqual(sent);
      const whole: unknown[] = [];
      await expect(read(bytes.subarray(0, cut % (bytes.length - 4)), whole)).rejects.toThrow('malformed');
      expect(whole).toEqual(sent.slice(0, whole.length));
    }),
  );
});

test('a form of small files is read no faster than they are taken', async () => {
  let sent = 0;
  async function* parts() {
    for (; sent < 1000; sent++)
      yield Buffer.from('--b\r\nContent-Disposition: form-data; name="file"\r\n\r\nsmall\r\n');
    yield Buffer.from('--b--\r\n');
  }
  let taken = 0;
  for await (const { content } of filesIn(parts(), 'multipart/form-data; boundary=b')) {
    await Promise.all([buffer(content), setImmediate()]);
    expect(sent - ++taken).toBeLessThan(300);
  }
  expect(taken).toBe(1000);
});

test('a metadata filter is read as it was meant', () => {
  fc.assert(
    fc.property(fc.string({ unit: 'grapheme' }), fc.string({ unit: 'grapheme' }), (name, value) => {
      const filter = new URLSearchParams([[encodeURIComponent(name), encodeURIComponent(value)]]);
      expect(Object.entries(parseMetadata(`${filter}`))).toEqual([[name, value]]);
    }),
  );
  expect(() => parseMetadata('a=%25')).toThrow('not properly encoded');
});

test('the internet of a bounded key is all that both bounds open, and no more', () => {
  const hosts = ['example.com', 'a.example.com', 'b.a.example.com', 'example.org'];
  const rule = fc.tuple(
    fc.constantFrom(...hosts, '*.example.com', '*.a.example.com', '*'),
    fc.constantFrom('', ':443', ':22'),
  );
  const bounds = fc.array(
    rule.map((parts) => parts.join('')),
    { maxLength: 3 },
  );
  fc.assert(
    fc.property(
      bounds,
      bounds,
      fc.constantFrom(...hosts),
      fc.constantFrom(80, 443, 22),
      (first, second, host, port) => {
        const opens = (rules: string[]) => allows(rules, { host, port });
        const permits = (rules: string[]) => rules.includes('*') || opens(rules);
        expect(opens(intersect(first, second))).toBe(
          permits(first) && permits(second) && (opens(first) || opens(second)),
        );
      },
    ),
    { numRuns: 2000 },
  );
});

test.each([
  [{}, ['*']],
  [{ allow_internet_access: false }, []],
  [{ denyOut: ['0.0.0.0/0'], allowOut: [] }, []],
  [{ denyOut: ['0.0.0.0/0'], allowOut: ['0.0.0.0/0', 'example.com:22'] }, ['*', 'example.com:22']],
  [
    { allowOut: ['Example.com', '192.0.2.1/32', '2001:db8::1/128'], denyOut: ['192.0.2.0/24'] },
    ['*', 'example.com', '192.0.2.1', '[2001:db8::1]'],
  ],
])('the network %j has the rules %j', (egress, rules) => {
  expect(networkFor(egress, ['*']).allow).toEqual(rules);
});

test('a denial that a list of names would undo is refused', () => {
  expect(() => networkFor({ denyOut: ['192.0.2.1'] }, ['*.example.com'])).toThrow('does not support');
});

test('a long result is escaped in pieces, which join to the same lines', async () => {
  const lines = [{ text: '中😀\n'.repeat(50_000) }, { type: 'end_of_execution' }];
  const pieces: string[] = await Readable.from(asAscii(lines)).toArray();
  expect(pieces.length).toBeGreaterThan(1);
  expect(pieces.join('')).not.toMatch(/[^ -~\n]/);
  expect(
    pieces
      .join('')
      .split('\n')
      .map((line) => line && JSON.parse(line)),
  ).toEqual([...lines, '']);
});
