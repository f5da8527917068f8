import { expect, test } from 'vitest';
import { useServer } from '../support/server.js';

const server = useServer(['--pool-size', '0']);

test('a box that shares a folder of the host is not forked, since the fork would lack it', async () => {
  const { path } = await server.json(['workspace', 'create', 'ada']);
  const { box_id } = await server.client.terminals.create({ type: 'bash', dir: 'ada' });
  const { code, stderr } = await server.cli(['box', 'fork', box_id]);
  expect([code, stderr]).toEqual([1, expect.stringContaining(`works in ${path}`)]);
  expect((await server.client.boxes.list()).items).toHaveLength(1);
});
