import { expect, test } from 'vitest';
import { useServer } from '../support/server.js';
import { skillsOn } from '../support/skills.js';

const server = useServer();
const { add, put } = skillsOn(server);

test('a read of the logs waits for a whole character, for the end of the run, or for its own time', async () => {
  const after = (file: string) => `until [ -e /tmp/${file} ]; do sleep 0.05; done`;
  const script = `printf 'a\\303' >&2; ${after('rest')}; printf '\\251' >&2; ${after('end')}; echo output`;
  await add('halting', { entry: 'sh run.sh' }, { 'run.sh': script });
  const { id } = await server.client.sandbox.start({ skill: 'halting', input_key: await put() });
  const logs = async (offset: number, wait: number) =>
    (await server.http('GET', `/v1/runs/${id}/logs?offset=${offset}&wait=${wait}`)).body;

  expect(await logs(0, 60)).toEqual({ text: 'a', dropped: 0, next_offset: 1, ended: false });
  const rest = logs(1, 60);
  expect(await logs(1, 0.3)).toEqual({ text: '', dropped: 0, next_offset: 1, ended: false });
  const { files } = server.client.boxes.at((await server.client.boxes.list()).items[0].id);
  await files.write('/tmp/rest', '');
  expect(await rest).toEqual({ text: 'é', dropped: 0, next_offset: 3, ended: false });

  const end = logs(3, 60);
  await files.write('/tmp/end', '');
  expect(await end).toEqual({ text: '', dropped: 0, next_offset: 3, ended: true });
  expect(await logs(0, 60)).toMatchObject({ text: 'aé', ended: true });
});
