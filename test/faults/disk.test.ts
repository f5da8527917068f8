import { expect, test } from 'vitest';
import { CANNOT_MOUNT, WHY_NO_MOUNT, withSmallDisk } from '../support/small-disk.js';
import { leftovers } from './leftovers.js';

/** Takes every block, in ever smaller pieces. */
const FILL = 'for size in 16M 4M 256K 16K 4K; do while fallocate -l $size $(mktemp -p .); do :; done; done 2>&-; true';
/** With no reserve there is no guard, as when a box fills the disk while no server runs. */
const UNGUARDED = ['--pool-size', '0', '--disk-reserve', '0'];

test.for(['', ' and the database its own room'])(
  'when a box takes all the disk%s, refusals name the cause, nothing is lost, and deleting the box mends it',
  async (exhausted, { skip }) => {
    skip(CANNOT_MOUNT, WHY_NO_MOUNT);
    const { server } = await withSmallDisk({ size: '600M' });
    await server.start(UNGUARDED);
    const { boxes, storage, vault } = server.client;
    const [bystander, sleeper, hog] = [await boxes.create(), await boxes.create(), await boxes.create()];
    await Promise.all([bystander, sleeper].map((box) => box.files.write('file', 'kept')));
    await sleeper.stop();
    const [{ key }, full] = [await storage.put('object', 'kept'), { code: 'host_full' }];

    await hog.exec(FILL);
    await expect(boxes.create()).rejects.toMatchObject(full);
    await expect(storage.put('more', 'bytes')).rejects.toMatchObject(full);
    await expect(bystander.files.write('file', 'lost')).rejects.toMatchObject(full);
    await expect(bystander.fork()).rejects.toMatchObject(full);
    await expect(sleeper.wake()).rejects.toMatchObject(full);
    expect((await bystander.exec('cat file')).stdout).toBe('kept');

    const stored: string[] = [];
    async function storeSecrets() {
      for (let count = 0; count < 1000; count++)
        stored.push((await vault.set(`SECRET_${count}`, { value: 'x'.repeat(60_000), plain: true })).name);
    }
    if (exhausted) {
      await expect(storeSecrets()).rejects.toMatchObject(full);
      await server.kill();
      await server.start(UNGUARDED);
    }

    expect(await storage.readText(key)).toBe('kept');
    await hog.delete();
    await expect.poll(() => server.instances).toHaveLength(2);
    expect((await vault.list({ limit: 1000 })).items.map(({ name }) => name).sort()).toEqual(stored.sort());
    for (const box of [bystander, await sleeper.wake()])
      expect((await box.exec('ls -A; cat file')).stdout).toBe('file\nkept');
    await Promise.all([bystander.delete(), sleeper.delete(), storage.remove(key)]);
    await expect.poll(() => leftovers(server.home), { interval: 500 }).toEqual([]);
  },
);

test("a --disk box's room is reserved, so a full host loses none of its writes", async ({ skip }) => {
  skip(CANNOT_MOUNT, WHY_NO_MOUNT);
  const { server } = await withSmallDisk({ size: '600M' });
  const { boxes } = (await server.start(UNGUARDED)).client;
  await expect(boxes.create({ disk: '1G' })).rejects.toMatchObject({
    code: 'host_full',
    message: expect.stringContaining('cannot reserve a disk of 1G'),
  });
  const [limited, hog] = [await boxes.create({ disk: '100M' }), await boxes.create()];
  // Room that it has used and freed stays its own.
  expect((await limited.exec('fallocate -l 60M old && sync && rm old && sync')).exit_code).toBe(0);
  await hog.exec(FILL);

  const written = await limited.exec('head -c 30M /dev/urandom > kept && sha256sum kept');
  expect(written).toMatchObject({ exit_code: 0, stderr: '' });
  await limited.stop();
  await hog.delete();
  await expect.poll(() => server.instances).toHaveLength(1);
  expect((await limited.exec('sha256sum kept')).stdout).toBe(written.stdout);
});
