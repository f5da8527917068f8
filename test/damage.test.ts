import { randomBytes } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buffer, text } from 'node:stream/consumers';
import Libsql from 'libsql';
import { expect, test } from 'vitest';
import { parseBucket } from '../src/server/platform/blobs/s3-bucket.js';
import { launch } from './support/processes.js';
import { BUCKET, keysAt, s3At } from './support/s3.js';
import { useServer } from './support/server.js';
import { skillsOn } from './support/skills.js';

const server = useServer(['--npm-registry', 'http://npm.example.test:9']);
const { add, put, run } = skillsOn(server);
const DAMAGED = { code: 'file_error', message: expect.stringContaining('damaged') };

type Harm = (bytes: Buffer) => Buffer | undefined;
const flipAt =
  (at: (bytes: Buffer) => number): Harm =>
  (bytes) =>
    bytes.fill(bytes[at(bytes)] ^ 1, at(bytes), at(bytes) + 1);
const emptied: Harm = () => Buffer.alloc(0);

/** Changes the newest blob of a kind behind the server's back, on its disk or in its bucket. */
async function damage(kind: string, harm: Harm) {
  const url = server.env.SANDPEN_STORAGE_URL;
  const folder = join(server.home, 'store/blobs');
  const keys = url ? await keysAt(url) : readdirSync(folder, { recursive: true, encoding: 'utf8' });
  const key = keys
    .filter((each) => each.includes(`/${kind}/`))
    .sort()
    .at(-1);
  if (!url) {
    const bytes = harm(readFileSync(join(folder, key)));
    return bytes ? writeFileSync(join(folder, key), bytes) : rmSync(join(folder, key));
  }
  const { endpoint, prefix } = parseBucket(url, {});
  const s3 = s3At(endpoint);
  const at = { Bucket: BUCKET, Key: `${prefix}${key}` };
  const Body = harm(await buffer((await s3.getObject(at)).Body));
  await (Body ? s3.putObject({ ...at, Body }) : s3.deleteObject(at));
}

test.for<[string, Harm]>([
  ['has a flipped bit', flipAt(() => 5)],
  ['is empty', emptied],
  ['is cut short', (bytes) => bytes.subarray(0, -1)],
  ['is too long', (bytes) => Buffer.concat([bytes, randomBytes(2_000_000)])],
  ['is gone', () => undefined],
])('an object that %s is an error by every download, until it is stored again', async ([, harm]) => {
  const { storage } = server.client;
  const bytes = randomBytes(3_000_000);
  const { id, key } = await storage.put('data.bin', bytes);
  await damage('objects', harm);

  await expect(storage.read(key)).rejects.toThrow(/damaged|gone/);
  for (const output of ['copy', '-'])
    expect((await server.cli(['storage', 'get', '--key', key, '--output', output])).code).toBeOneOf([1, 4]);
  expect(existsSync(join(server.folder, 'copy'))).toBe(false);
  const curl = ['curl', '-sf', '--noproxy', '*', '-H', `authorization: Bearer ${server.key}`];
  for (const version of ['--http1.0', '--http1.1'])
    for (const offset of [0, 1000, bytes.length - 1, bytes.length]) {
      const { code } = await launch([...curl, version, `${server.url}/v1/storage/${id}/content?offset=${offset}`]).done;
      // curl's codes for a reply that was cut short, an error status, and a reset.
      expect(code, `${version} from ${offset}`).toBeOneOf([18, 22, 56]);
    }

  await storage.put('again.bin', bytes);
  expect((await storage.read(key)).equals(bytes)).toBe(true);
});

test('a run or a pipeline fails on a damaged input, and its skill never starts', async () => {
  await add('copy', { entry: 'cat' });
  const input_key = await put('the right words');
  await damage(
    'objects',
    flipAt(() => 0),
  );
  const failed = { state: 'failed', error: expect.stringContaining('damaged') };
  expect(await run('copy', { input_key })).toMatchObject({ ...failed, exit_code: null });
  expect(await server.client.sandbox.pipe({ input_key, steps: [{ skill: 'copy' }] })).toMatchObject(failed);
});

test.for([
  ['changed', flipAt((bytes) => bytes.indexOf('marker')), 'hash'],
  ['emptied', emptied, 'hash'],
  ['changed', flipAt((bytes) => bytes.indexOf('marker')), 'no hash, as in 0.1.0'],
  ['emptied', emptied, 'no hash, as in 0.1.0'],
] as const)(
  "a skill's files that were %s are an error until it is imported again (%#)",
  async ([how, harm, record], { skip }) => {
    skip(record !== 'hash' && !!server.env.SANDPEN_DATABASE_URL, 'it edits the SQLite file');
    const name = `${how}-${record.length}`;
    const { skills } = server.client;
    const importIt = () => add(name, { entry: 'cat {skill}/a' }, { a: `marker of ${name}` });
    await importIt();
    if (record !== 'hash') {
      const db = new Libsql(join(server.home, 'store/sandpen.db'));
      db.exec("pragma busy_timeout = 5000; delete from blob_hashes where key like '%/skills/%'");
      db.close();
      expect((await skills.files(name)).items).toHaveLength(2);
    }
    await damage('skills', harm);

    await expect(skills.files(name)).rejects.toMatchObject(DAMAGED);
    await expect(skills.streamFile(name, 'SKILL.md').then(text)).rejects.toMatchObject(DAMAGED);
    expect(await run(name)).toMatchObject({ state: 'failed', error: DAMAGED.message });
    await importIt();
    expect((await run(name)).text).toBe(`marker of ${name}`);
  },
);

test('damaged dependencies fail a run, and the next run or import installs them again', { tags: 'slow' }, async () => {
  const manifest = { dependencies: { own: 'file:own' }, scripts: { postinstall: 'echo installed | tr a-z A-Z >seen' } };
  const files = { 'package.json': JSON.stringify(manifest), 'own/package.json': '{"name":"own","version":"1.0.0"}' };
  const importIt = () => add('needy', { entry: 'cat {skill}/seen' }, files);
  const harm = flipAt((bytes) => bytes.indexOf('INSTALLED'));
  expect((await importIt()).warnings).toEqual([]);
  await damage('dependencies', harm);
  expect(await run('needy')).toMatchObject({ state: 'failed', error: DAMAGED.message });
  expect((await run('needy')).text).toBe('INSTALLED\n');

  await damage('dependencies', harm);
  await importIt();
  expect((await run('needy')).text).toBe('INSTALLED\n');
});
