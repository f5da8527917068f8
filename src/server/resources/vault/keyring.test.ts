import { mkdtempSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { afterAll, expect, test } from 'vitest';
import { keyFolderOf, openKeyring } from './keyring.js';

const folder = mkdtempSync(join(tmpdir(), 'sandpen-keys-'));
afterAll(() => rmSync(folder, { recursive: true }));

test('a value opens with its key and its context, and in no other way', () => {
  const [keyring, reopened, other] = [
    openKeyring(keyFolderOf(undefined, folder)),
    openKeyring(keyFolderOf(undefined, folder)),
    openKeyring(keyFolderOf(undefined, join(folder, 'other'))),
  ];
  expect(statSync(join(folder, 'keys/master.key')).mode & 0o777).toBe(0o600);
  fc.assert(
    fc.property(fc.string({ unit: 'grapheme' }), fc.nat(), (value, at) => {
      const sealed = keyring.seal(value, 'hosts');
      const damaged = Buffer.from(sealed, 'base64');
      damaged[at % damaged.length] ^= 1;
      expect(reopened.open(sealed, 'hosts')).toBe(value);
      expect([
        keyring.open(sealed, 'other hosts'),
        other.open(sealed, 'hosts'),
        keyring.open(damaged.toString('base64'), 'hosts'),
      ]).toEqual([undefined, undefined, undefined]);
    }),
  );
});
