import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import fc from 'fast-check';
import { extract, pack } from 'tar-stream';
import { expect, onTestFinished, test } from 'vitest';
import { encodeHeader, paddingAfter, TarReader } from './tar.js';

const name = fc
  .array(fc.stringMatching(/^[a-zé日 =\n]{1,70}$/), { minLength: 1, maxLength: 5 })
  .map((parts) => parts.join('/'));
const common = { name, mode: fc.integer({ min: 1, max: 0o777 }), mtime: fc.integer({ min: 1, max: 2 ** 31 - 1 }) };
const entries = fc.array(
  fc.oneof(
    fc.record({
      ...common,
      type: fc.constant('file'),
      linkname: fc.constant(''),
      text: fc.string({ maxLength: 1100, size: 'max' }),
    }),
    fc.record({ ...common, type: fc.constantFrom('symlink', 'link'), linkname: name, text: fc.constant('') }),
  ),
  { maxLength: 5 },
);

async function read(bytes: Buffer, chunkBytes = 1000) {
  async function* chunks() {
    for (let at = 0; at < bytes.length; at += chunkBytes) yield bytes.subarray(at, at + chunkBytes);
  }
  const reader = new TarReader(chunks());
  const found = [];
  for (let header = await reader.next(); header; header = await reader.next()) {
    const { size, ...rest } = header;
    found.push({ ...rest, text: `${await buffer(reader.content())}` });
  }
  return found;
}

const write = (all) =>
  Buffer.concat(
    all.flatMap(({ text, ...header }) => [
      encodeHeader({ ...header, size: text.length }),
      Buffer.from(text),
      Buffer.alloc(paddingAfter(text.length)),
    ]),
  );

test("another library's archives are read, however they are cut into chunks", async () => {
  await fc.assert(
    fc.asyncProperty(entries, fc.integer({ min: 1, max: 700 }), async (all, chunkBytes) => {
      const archive = pack();
      for (const { text, mtime, ...header } of all) archive.entry({ ...header, mtime: new Date(mtime * 1000) }, text);
      archive.finalize();
      expect(await read(await buffer(archive), chunkBytes)).toEqual(all);
    }),
  );
});

test('another library reads what is written', async () => {
  await fc.assert(
    fc.asyncProperty(entries, async (all) => {
      const archive = extract();
      archive.end(write(all));
      const found = [];
      for await (const entry of archive) {
        const { name, mode, type, linkname, mtime } = entry.header;
        found.push({
          name,
          mode,
          type,
          linkname: linkname ?? '',
          mtime: +mtime / 1000,
          text: `${await buffer(entry)}`,
        });
      }
      expect(found).toEqual(all);
    }),
  );
});

test('an archive that is cut gives whole entries, or an error', async () => {
  await fc.assert(
    fc.asyncProperty(entries, fc.nat(6000), async (all, length) => {
      const found = await read(write(all).subarray(0, length)).catch((error) => {
        expect(error.message).toContain('cut short');
        return [];
      });
      expect(found).toEqual(all.slice(0, found.length));
    }),
  );
});

test('a size of over 8 GiB survives', async () => {
  const header = { name: 'big', type: 'file', mode: 0o644, mtime: 1, size: 2 ** 40 + 1, linkname: '' } as const;
  async function* only() {
    yield encodeHeader(header);
  }
  expect(await new TarReader(only()).next()).toEqual(header);
});

test.for(['gnu', 'posix'])("GNU tar's long names are read, in the %s format", async (format) => {
  const folder = mkdtempSync(join(tmpdir(), 'sandpen-tar-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const long = 'é'.repeat(90);
  mkdirSync(join(folder, long));
  writeFileSync(join(folder, long, long), 'text');
  symlinkSync(`${long}/${long}`, join(folder, 'link'));
  expect(await read(execFileSync('tar', ['-c', `--format=${format}`, '-C', folder, long, 'link']))).toMatchObject([
    { type: 'directory', name: `${long}/` },
    { type: 'file', name: `${long}/${long}`, text: 'text' },
    { type: 'symlink', name: 'link', linkname: `${long}/${long}` },
  ]);
});
