import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { createServer } from 'node:tls';
import { expect, onTestFinished, test, vi } from 'vitest';
import { dialPinned, newIdentity } from './link.js';

test("a pod is reached with its own certificate, and not with another pod's", async () => {
  const [own, other] = await Promise.all([newIdentity(), newIdentity()]);
  const server = createServer(own, (socket) => socket.end());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  vi.stubEnv('NODE_TLS_REJECT_UNAUTHORIZED', '0');
  onTestFinished(() => void (server.close() && vi.unstubAllEnvs()));
  const dial = ({ cert }) =>
    dialPinned({ host: '127.0.0.1', port: (server.address() as AddressInfo).port, cert }, 60_000);
  expect((await dial(own)).destroy().authorized).toBe(true);
  await expect(dial(other)).rejects.toThrow('certificate');
});
