import { chmodSync, mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { copyPublic, publicPartsOf } from './public-files.js';

/** A name that ends in a slash is a folder. */
function treeOf(modes: Record<string, number>): string {
  const top = mkdtempSync(join(tmpdir(), 'sandpen-public-'));
  onTestFinished(() => rmSync(top, { recursive: true }));
  chmodSync(top, 0o755);
  for (const [name, mode] of Object.entries(modes)) {
    const path = join(top, name);
    mkdirSync(name.endsWith('/') ? path : dirname(path), { recursive: true });
    if (!name.endsWith('/')) writeFileSync(path, name);
    chmodSync(path, mode);
  }
  return top;
}

test('the host image copies nothing that a mode, or a folder above it, keeps from other users', async () => {
  const from = treeOf({
    'open/': 0o755,
    'open/public': 0o644,
    'open/group-only': 0o640,
    'open/listable/': 0o744,
    'open/listable/inside': 0o644,
    'closed/': 0o700,
    'closed/named': 0o644,
  });
  const to = treeOf({});
  await copyPublic(from, to, ['open', 'closed/named', 'missing']);
  expect(readdirSync(to, { recursive: true }).sort()).toEqual(['open', 'open/public']);
});

test("a program's package is copied without the files that are more private than the program", () => {
  const modes = { 'cli.js': 0o755, 'private.js': 0o700, '.env': 0o600, '.npmrc': 0o644, 'keys/': 0o700 };
  const top = treeOf(modes);
  const copiedWith = (program: string) =>
    Object.keys(modes).filter((name) => publicPartsOf(join(top, program))(join(top, name)));
  expect(copiedWith('cli.js')).toEqual(['cli.js']);
  expect(copiedWith('private.js')).toEqual(['cli.js', 'private.js', '.env', 'keys/']);
});
