/** @module-tag full */
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { replicas } from '../support/replicas.js';
import { dispatchOn, receiveHooks } from '../support/terminals.js';
import { useInternet } from '../support/upstream.js';

const internet = useInternet();

test('any server works a terminal, and when its own is killed another notifies once', async () => {
  const [a, b] = await replicas();
  for (const server of [a, b]) await server.start(['--pool-size', '0', '--workspaces-dir', join(a.folder, 'shared')]);
  const { received, url } = await receiveHooks(b, internet);
  const { path, write, read } = await dispatchOn(a).workspace();
  const { session } = await dispatchOn(a).terminal(path, { notify_url: url });

  const { api } = dispatchOn(b);
  await api('forward', { session, task: 'echo once >>runs; until [ -e go ]; do sleep 0.05; done; (exit 4)' });
  await expect.poll(() => read('runs')).toBe('once\n');
  await a.kill();
  write('go', '');
  await expect.poll(() => received).toMatchObject([{ name: session, exit_code: 4 }]);
  await api('forward', { session, task: 'true' });
  await expect.poll(() => received.map(({ exit_code }) => exit_code)).toEqual([4, 0]);
  expect(read('runs')).toBe('once\n');
  await api('kill', { session });
});
