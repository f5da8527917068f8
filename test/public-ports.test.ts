/** @module-tag slow */
import { describe, expect, test } from 'vitest';
import { launch } from './support/processes.js';
import { freshInstallation } from './support/server.js';

const STRANGER = ['setpriv', '--reuid=54322', '--regid=54322', '--clear-groups'];
const UPGRADE = ['Connection: Upgrade', 'Upgrade: websocket'];
const APP = `http.createServer((_, response) => response.end())
  .on('upgrade', (_, socket) => socket.end('HTTP/1.1 101 Switching\\r\\nConnection: Upgrade\\r\\nUpgrade: websocket\\r\\n\\r\\n'))
  .listen(3000)`;

/** A server with a box whose ports are public, and a way to get the status of a visit to it. */
async function serve(flags: string[]) {
  const server = await freshInstallation().start(flags);
  const box = await server.client.boxes.create({ public_ports: true });
  await box.exec(['sh', '-c', 'node -e "$0" & until curl -so /dev/null localhost:3000; do sleep 0.05; done', APP]);
  async function visit(user: string[], ...headers: string[]) {
    const options = [`Host: 3000-${box.id}.localhost`, ...headers].flatMap((header) => ['-H', header]);
    const curl = ['curl', '-gs', '--noproxy', '*', '-o', '/dev/null', '-w', '%{http_code}', ...options, server.url];
    return Number((await launch([...user, ...curl]).done).stdout);
  }
  return { server, box, visit };
}

describe('a port that needs no ticket', () => {
  test.for(['127.0.0.1', '::1'])("is open to the server's own user alone, on %s", async (host, { skip }) => {
    skip(process.getuid() !== 0, 'only root can act as another user');
    const { server, box, visit } = await serve(['--host', host]);
    expect([await visit([]), await visit([], ...UPGRADE)]).toEqual([200, 101]);
    await box.pause();
    expect([await visit(STRANGER), await visit(STRANGER, ...UPGRADE)]).toEqual([401, 401]);
    expect((await server.json(['box', 'get', box.id])).state).toBe('paused');

    const { ticket } = await server.json(['box', 'url', box.id, '3000']);
    expect(await visit(STRANGER, `Sandpen-Ticket: ${ticket}`)).toBe(200);
  });

  test('is open to every local user with --public-ports on', async ({ skip }) => {
    skip(process.getuid() !== 0, 'only root can act as another user');
    const { visit } = await serve(['--public-ports', 'on']);
    expect([await visit(STRANGER), await visit(STRANGER, ...UPGRADE)]).toEqual([200, 101]);
  });
});
