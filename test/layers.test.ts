import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { lstatSync, mkdirSync, readdirSync, readFileSync, readlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { buildImage, type Entry, layersFolder, ociArchive, tarOf, tarOfFolder } from './support/images.js';
import { useServer } from './support/server.js';

const server = useServer(['--pool-size', '0']);
const stored = () => readdirSync(layersFolder(server.home)).sort();
const idMap = () => JSON.parse(readFileSync(join(server.home, 'id-map.json'), 'utf8'));
const folder = (name: string, more = {}): Entry => ({ name, type: 'directory', ...more });

async function unpack(...layers: (Entry[] | Buffer)[]) {
  const image = await buildImage(layers);
  await server.client.images.import(await ociArchive(image), { name: 'layers' });
  return image.ids.map((id) => join(layersFolder(server.home), id));
}

test('a layer keeps owners, modes, links and times, and has no devices', async () => {
  const [long, big] = [`${'é'.repeat(100)}/${'n'.repeat(200)}`, randomBytes(3_000_000)];
  const [layer] = await unpack([
    folder('./', { uid: 7, mode: 0o700 }),
    folder('shared', { mode: 0o3575, gid: 50, mtime: new Date(5000) }),
    { name: 'shared/sudo', content: big, mode: 0o6755, uid: 33, gid: 44 },
    { name: 'shared/same', type: 'link', linkname: './shared/sudo' },
    { name: '/absolute', uid: 1000, gid: 1000 },
    { name: 'stranger', uid: 100_000 },
    { name: 'link', type: 'symlink', linkname: '/etc/passwd', uid: 5, mtime: new Date(7000) },
    { name: long, content: 'long' },
    { name: 'pipe', type: 'fifo' },
    { name: 'disk', type: 'block-device', devmajor: 8 },
    { name: 'zero', type: 'character-device' },
  ]);
  const { firstUid, firstGid, operator } = idMap();
  const at = (name: string) => lstatSync(join(layer, name));
  expect(at('.')).toMatchObject({ uid: firstUid, gid: firstGid, mode: 0o40755 });
  expect(at('..').mode & 0o777).toBe(0o700);
  expect(at('../..').mode & 0o777).toBe(0o700);
  expect(at('shared')).toMatchObject({ gid: firstGid + 50, mode: 0o43575, mtimeMs: 5000 });
  expect(at('shared/same')).toMatchObject({
    uid: firstUid + 33,
    gid: firstGid + 44,
    mode: 0o106755,
    nlink: 2,
    mtimeMs: 1e12,
  });
  expect(readFileSync(join(layer, 'shared/same')).equals(big)).toBe(true);
  expect(at('absolute').uid).toBe(operator?.uid ?? firstUid + 1000);
  expect(at('stranger').uid).toBe(firstUid + 65_534);
  expect(at('link')).toMatchObject({ uid: firstUid + 5, mtimeMs: 7000 });
  expect(readlinkSync(join(layer, 'link'))).toBe('/etc/passwd');
  expect(readFileSync(join(layer, long), 'utf8')).toBe('long');
  expect(at('pipe').isFIFO()).toBe(true);
  expect(readdirSync(layer).filter((name) => ['disk', 'zero'].includes(name))).toEqual([]);
});

test('a name that is not UTF-8 keeps its bytes', async () => {
  const [source, name] = [join(server.folder, 'source'), Buffer.from('caf\xe9\n', 'latin1')];
  mkdirSync(source);
  writeFileSync(Buffer.concat([Buffer.from(`${source}/`), name]), '');
  const [layer] = await unpack(tarOfFolder(source));
  expect(readdirSync(layer, 'buffer')).toEqual([name]);
});

test('an overlay honours whiteouts and opaque folders, and no xattr of the tar', async ({ skip }) => {
  skip(process.getuid() !== 0, 'mounting the layers needs root');
  const pax = { 'SCHILY.xattr.trusted.overlay.opaque': 'y', 'SCHILY.xattr.user.overlay.opaque': 'y' };
  const names = (list: string) => list.split(' ').map((name) => ({ name }));
  const layers = await unpack(names('gone kept both a/old b/old c/old d/old e/old'), [
    ...names('.wh.gone both .wh.both a/new a/.wh..wh..opq .wh.b b/new c/new .wh.c .wh.e'),
    folder('d', { pax }),
  ]);
  expect(lstatSync(join(layers[1], 'gone'))).toMatchObject({ rdev: 0, mode: 0o20000 });
  const [options, merged] = [
    `lowerdir=${layers[1]}:${layers[0]}${idMap().operator ? ',userxattr' : ''}`,
    join(server.folder, 'merged'),
  ];
  mkdirSync(merged);
  const script = 'mount -t overlay -o "$1" overlay "$2" && cd "$2" && find * ! -type d | sort | xargs';
  const seen = execFileSync('unshare', ['--mount', 'sh', '-c', script, 'sh', options, merged], { encoding: 'utf8' });
  expect(seen).toBe('a/new b/new both c/new d/old kept\n');
});

test('an unsafe or damaged layer is refused with the cause, and leaves nothing', async () => {
  const [before, whole] = [stored(), await tarOf([{ name: 'file', content: randomBytes(5000) }])];
  const link: Entry = { name: 'link', type: 'symlink', linkname: server.folder };
  const cases: [Entry[] | Buffer, string][] = [
    [[{ name: 'a/../../escape' }], 'leads out'],
    [[link, { name: 'link/escape' }], 'through a link'],
    [[link, { name: 'link/.wh..wh..opq' }], 'through a link'],
    [[link, { name: 'key', type: 'link', linkname: 'link/home/owner.key' }], 'hard link to no file'],
    [[{ name: '.wh...' }], 'whiteout of nothing'],
    [[{ name: 'n'.repeat(300) }], 'too long'],
    [whole.subarray(0, 2000), 'cut short'],
    [Buffer.alloc(2048, 'junk'), 'not a tar'],
  ];
  for (const [layer, cause] of cases) await expect(unpack([{ name: 'good' }], layer)).rejects.toThrow(cause);
  expect(stored()).toEqual(before);
});

test('whatever a layer holds, it is unpacked or refused, and nothing outside changes', async () => {
  const outside = join(server.home, 'outside');
  mkdirSync(outside);
  writeFileSync(join(outside, 'a'), 'untouched');
  const state = () => [readdirSync(outside), ...['.', 'a'].map((name) => lstatSync(join(outside, name)).ctimeMs)];
  const before = state();
  const entry = fc.record({
    name: fc.constantFrom('a', 'b', 'c', 'a/a', 'b/a', '.wh.a', 'b/.wh.a', 'a/.wh..wh..opq'),
    type: fc.constantFrom('file', 'directory', 'directory', 'symlink', 'link'),
    linkname: fc.constantFrom(outside, `${outside}/a`, '../../../outside', 'a', 'a/a'),
  });
  const property = fc.asyncProperty(fc.array(entry, { minLength: 2, maxLength: 5 }), async (entries) => {
    await unpack(entries).catch((error) => expect(error.code).toBe('invalid_request'));
    expect(state()).toEqual(before);
    expect(stored().length).toBeLessThanOrEqual(2);
  });
  await fc.assert(property, { numRuns: 30 });
  await server.client.images.remove('layers');
  expect(stored()).toEqual([]);
});
