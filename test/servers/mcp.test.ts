/** @module-tag full */
import { createServer, request } from 'node:http';
import { pipeline } from 'node:stream';
import { expect, test } from 'vitest';
import { connect } from '../support/mcp.js';
import { processesWith, uniqueSeconds } from '../support/processes.js';
import { startReplicas } from '../support/replicas.js';
import { listen } from '../support/upstream.js';

/** A client whose every request goes to another server than the one before. */
async function connectInRotation() {
  const servers = await startReplicas();
  let turn = 0;
  const balancer = createServer((asked, response) => {
    const { url, method, headers } = asked;
    const passed = request(`${servers[turn++ % 2].url}${url}`, { method, headers }, (reply) =>
      pipeline(reply, response.writeHead(reply.statusCode, reply.headers), () => {}),
    );
    pipeline(asked, passed, () => {});
  });
  return connect(servers[0], { url: `http://127.0.0.1:${(await listen(balancer)).port}` });
}

test('calls made at once on two servers share one box, and lose no edit', async () => {
  const { call } = await connectInRotation();
  const boxes = await Promise.all([1, 2, 3, 4].map(() => call('get_box')));
  expect(new Set(boxes.map(({ id }) => id)).size).toBe(1);
  await call('write_file', { path: 'letters', content: 'ABCDEFGH' });
  await Promise.all([...'ABCDEFGH'].map((old_text) => call('edit_file', { path: 'letters', old_text, new_text: 'x' })));
  expect((await call('read_file', { path: 'letters' })).text).toBe('xxxxxxxx');
});

test('a cancellation that reaches the other server kills the command', async () => {
  const { call } = await connectInRotation();
  const [seconds, cancel] = [uniqueSeconds(), new AbortController()];
  call('run_command', { command: ['sleep', seconds] }, { signal: cancel.signal }).catch(() => {});
  await expect.poll(() => processesWith(seconds)).not.toEqual([]);
  cancel.abort();
  await expect.poll(() => processesWith(seconds)).toEqual([]);
});
