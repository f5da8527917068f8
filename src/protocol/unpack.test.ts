import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import fc from 'fast-check';
import { pack } from 'tar-stream';
import { afterAll, expect, test } from 'vitest';
import { unpackFolder } from './unpack.js';

const scratch = mkdtempSync(join(tmpdir(), 'sandpen-unpack-'));
afterAll(() => rmSync(scratch, { recursive: true }));

function tarOf(headers) {
  const archive = pack();
  for (const header of headers) archive.entry({ ...header }, header.type === 'file' ? 'planted' : '');
  archive.finalize();
  return archive;
}

test('no archive touches anything outside its folder', async () => {
  const name = fc
    .array(fc.constantFrom('a', 'b', '..', '.', 'outside', 'canary'), { minLength: 1, maxLength: 3 })
    .map((parts) => parts.join('/'));
  const linkname = fc.oneof(name, fc.constantFrom('../outside', '../outside/canary'));
  const header = fc.record({
    name,
    linkname,
    type: fc.constantFrom('file', 'directory', 'symlink', 'link'),
    mode: fc.constant(0o777),
  });

  await fc.assert(
    fc.asyncProperty(fc.array(header, { maxLength: 6 }), async (headers) => {
      const parent = mkdtempSync(join(scratch, 'case-'));
      const [outside, canary] = [join(parent, 'outside'), join(parent, 'outside/canary')];
      mkdirSync(outside, 0o700);
      writeFileSync(canary, 'safe', { mode: 0o600 });
      await unpackFolder(tarOf(headers), join(parent, 'root')).catch(() => {});
      expect([readdirSync(parent), readdirSync(outside), readFileSync(canary, 'utf8')]).toEqual([
        ['outside', 'root'],
        ['canary'],
        'safe',
      ]);
      expect([statSync(outside).mode & 0o777, statSync(canary).mode & 0o777, statSync(canary).nlink]).toEqual([
        0o700, 0o600, 1,
      ]);
    }),
  );
});

test('a setuid bit is dropped', async () => {
  await unpackFolder(tarOf([{ name: 'tool', type: 'file', mode: 0o4755 }]), join(scratch, 'setuid'));
  expect(statSync(join(scratch, 'setuid/tool')).mode & 0o7777).toBe(0o755);
});

test('an archive that is cut short, or is none, is named as such', async () => {
  const whole = await buffer(tarOf([{ name: 'file', type: 'file' }]));
  for (const bytes of [whole.subarray(0, 515), Buffer.alloc(2000, 'not a tar')]) {
    await expect(unpackFolder(Readable.from([bytes]), join(scratch, 'cut'))).rejects.toThrow('damaged or cut short');
  }
  expect(readdirSync(join(scratch, 'cut'))).toEqual([]);
});
