import { createHash, randomBytes } from 'node:crypto';
import { existsSync, mkdirSync, mkdtempSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { KiB, MiB } from '../src/api/limits.js';
import type { Box } from '../src/sdk/index.js';
import { succeed } from './support/processes.js';
import { useServer } from './support/server.js';

const server = useServer(['--max-upload', '64M']);
let box: Box;
beforeAll(async () => {
  box = await server.client.boxes.create({ name: 'files' });
});

const scratch = () => mkdtempSync(join(server.folder, 'files-'));
const cp = (...args: string[]) => server.cli(['box', 'cp', ...args]);

test("a new box's /workspace is empty", async () => {
  expect(await (await server.box()).exec(['ls', '-A'])).toMatchObject({ exit_code: 0, stdout: '' });
});

test.each(['a.xlsx', 'a.txt', "deep/er/ü 'q' $x?&#%41.bin"])('the bytes 0 to 255 come back from %s', async (name) => {
  const bytes = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
  await box.files.write(name, bytes);
  expect(await box.files.read(name)).toEqual(bytes);
  expect((await box.exec(['stat', '-c', '%U %a', name])).stdout).toBe('user 644\n');
});

test.each([0, 20 * KiB, 20 * MiB])('an upload of %i bytes is whole at once, and comes back so', async (size) => {
  const bytes = randomBytes(size);
  await box.files.write('upload', bytes);
  expect((await box.exec(['sha256sum', 'upload'])).stdout).toContain(createHash('sha256').update(bytes).digest('hex'));
  expect(bytes.equals(await box.files.read('upload'))).toBe(true);
});

test('a folder goes in and comes out with its modes, times and links', async () => {
  const here = scratch();
  const build = `mkdir -p tree/empty tree/locked tree/${'n'.repeat(200)} && cd tree && echo a >plain && echo b >run && echo c >locked/in
    echo d >'日本 -x' && chmod 755 run && chmod 600 plain && chmod 555 locked && ln plain hard && ln -s run near
    ln -s /etc/hostname far && ln -s gone dangling && touch -d 2001-02-03 run`;
  await succeed(['sh', '-ec', build], { cwd: here });
  const list = String.raw`find . ! -type l -printf '%p %y %m %Ts\n' -o -printf '%p %l\n' | LC_ALL=C sort; stat -c %h hard`;
  const env = { LANG: 'C.UTF-8', PATH: process.env.PATH };
  const original = await succeed(['sh', '-c', list], { cwd: join(here, 'tree'), env });

  expect((await cp(join(here, 'tree'), 'files:/workspace/tree')).code).toBe(0);
  expect((await box.exec(list, { cwd: 'tree' })).stdout).toBe(original);
  expect((await box.exec('find tree ! -user user')).stdout).toBe('');
  expect((await cp('files:tree', join(here, 'back'))).code).toBe(0);
  expect(await succeed(['sh', '-c', list], { cwd: join(here, 'back'), env })).toBe(original);
});

test('a destination is read as cp -r reads it', async () => {
  const here = scratch();
  mkdirSync(join(here, 'dir'));
  writeFileSync(join(here, 'dir/f'), 'x');
  await box.files.mkdir('cp/there');
  await box.files.upload(join(here, 'dir'), 'cp/there');
  await box.files.upload(join(here, 'dir'), 'cp/new');
  await box.files.upload(`${here}/dir/.`, 'cp');
  await box.files.upload(join(here, 'dir/f'), 'cp/slash/');
  await box.files.upload(join(here, 'dir/f'), 'cp/renamed');
  const { stdout } = await box.exec('cd cp; find * -type f | sort');
  expect(stdout.trim().split('\n')).toEqual(['f', 'new/f', 'renamed', 'slash/f', 'there/dir/f']);
});

test('a dash stands for stdin and stdout', async () => {
  await server.cli(['box', 'cp', '-', 'files:piped'], { input: 'through a pipe' });
  expect((await cp('files:piped', '-')).stdout).toBe('through a pipe');
});

test('ls gives names, types and sizes, over several pages', async () => {
  await box.exec('mkdir -p ls/dir && cd ls && printf abc >file && ln -s file link && cd dir && touch $(seq 1500)');
  expect((await server.json(['box', 'ls', 'files', '/workspace/ls'])).items).toMatchObject([
    { name: 'dir', type: 'directory' },
    { name: 'file', type: 'file', size: 3 },
    { name: 'link', type: 'symlink', target: 'file' },
  ]);
  expect((await server.json(['box', 'ls', 'files', 'ls/dir'])).items).toHaveLength(1500);
});

test('files can be moved and removed, and a full folder only on purpose', async () => {
  await box.files.write('from', 'text');
  await box.files.move('from', 'moved/to');
  expect(await box.files.readText('moved/to')).toBe('text');
  await expect(box.files.remove('moved')).rejects.toThrow('not empty');
  await box.files.remove('moved', { recursive: true });
  await expect(box.files.stat('moved')).rejects.toMatchObject({ code: 'not_found' });
});

test('an upload that breaks off leaves the old file, and nothing else', async () => {
  await box.files.write('kept/file', 'old');
  async function* breaking() {
    yield randomBytes(MiB);
    await expect.poll(async () => (await box.files.list('kept')).items).toHaveLength(2);
    throw new Error('the source failed');
  }
  await expect(box.files.write('kept/file', breaking())).rejects.toThrow('the source failed');
  await expect.poll(async () => (await box.exec('ls -A kept; cat kept/file')).stdout).toBe('file\nold');
});

test('an upload over the limit is refused, whether or not it states its length', async () => {
  async function* seventyMegabytes() {
    for (let sent = 0; sent < 70; sent++) yield Buffer.alloc(MiB);
  }
  await expect(box.files.write('big', Buffer.alloc(65 * MiB))).rejects.toMatchObject({ code: 'too_large' });
  await expect(box.files.write('big', seventyMegabytes())).rejects.toMatchObject({ code: 'too_large' });
  await expect(box.files.stat('big')).rejects.toMatchObject({ code: 'not_found' });
});

test('what cannot be copied is named', async () => {
  await box.exec('mkfifo pipe');
  await expect(box.files.read('pipe')).rejects.toThrow('not a file');
  await expect(box.files.write('/workspace', randomBytes(5 * MiB))).rejects.toThrow('/workspace is a folder');
  expect(await cp('files:/missing', scratch())).toMatchObject({ code: 4, stderr: expect.stringContaining('/missing') });
  expect(await cp('./missing', 'files:.')).toMatchObject({
    code: 4,
    stderr: expect.stringContaining('on this machine'),
  });
  expect((await cp('a', 'b')).code).toBe(2);
});

test("a link in a box leads to the box's files, never the host's", async () => {
  const canary = join(scratch(), 'canary');
  writeFileSync(canary, 'of the host');
  await box.exec(['ln', '-s', canary, 'lure']);
  await expect(box.files.read('lure')).rejects.toMatchObject({ code: 'not_found' });
  await box.files.write('lure', 'of the box');
  expect(readFileSync(canary, 'utf8')).toBe('of the host');
});

test('a download never follows a link that an earlier one left', async () => {
  const [into, outside] = [scratch(), scratch()];
  symlinkSync(outside, join(into, 'sub'));
  await box.files.write('out/sub/planted', 'x');
  for (const source of ['out/.', 'out/sub', 'out/sub/'])
    await expect(box.files.download(source, into)).rejects.toThrow('in the way');
  expect(existsSync(join(outside, 'planted'))).toBe(false);
});

test('writes at once into a folder that is not there yet all succeed', async () => {
  await Promise.all(Array.from({ length: 30 }, (_, index) => box.files.write(`new/${index % 5}/a/b/${index}`, 'x')));
  expect((await box.exec('find new -type f | wc -l')).stdout).toBe('30\n');
});

test('a name that is not UTF-8 is listed, and a mode may be octal', async () => {
  await box.exec(String.raw`mkdir odd; touch odd/$'a\xff'`);
  await server.http('PUT', '/v1/boxes/files/files/content?path=odd/b&mode=0444', { body: '' });
  expect((await box.files.list('odd')).items).toMatchObject([{ name: 'a\uFFFD' }, { name: 'b', mode: 0o444 }]);
});
