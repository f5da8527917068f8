import { expect, test } from 'vitest';
import type { Box } from '../src/sdk/index.js';
import { useServer } from './support/server.js';

const server = useServer();
const exclusive = { exclusive: true };
const TAKEN = { code: 'already_exists' };

async function replacesNothing(box: Box) {
  await box.exec('echo kept >file; ln -s nowhere dangling');
  for (const path of ['file', 'dangling'])
    await expect(box.files.write(path, '', exclusive)).rejects.toMatchObject(TAKEN);

  async function* overtaken() {
    yield Buffer.from('mine');
    await box.exec('until ls -A | grep -q sandpen-new; do sleep 0.05; done; echo theirs >late');
  }
  await expect(box.files.write('late', overtaken(), exclusive)).rejects.toMatchObject(TAKEN);
  await box.files.write('new/file', 'fresh', exclusive);
  expect((await box.exec('cat file late new/file')).stdout).toBe('kept\ntheirs\nfresh');
  await expect
    .poll(async () => (await box.exec('ls -A . new | xargs')).stdout)
    .toBe('.: dangling file late new new: file\n');
}

test('an exclusive write replaces nothing, not even what appears during it', async () => {
  await replacesNothing(await server.box());
});

test('of many exclusive writes at once, one succeeds', async () => {
  const { files } = await server.box();
  const results = await Promise.allSettled(
    Array.from({ length: 20 }, (_, at) => files.write('one', `${at}`, exclusive)),
  );
  const winners = results.flatMap(({ status }, at) => (status === 'fulfilled' ? [`${at}`] : []));
  expect(winners).toEqual([await files.readText('one')]);
});
