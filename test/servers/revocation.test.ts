import { createServer } from 'node:net';
import { expect, test } from 'vitest';
import { replicas } from '../support/replicas.js';
import { listen } from '../support/upstream.js';
import { pooledDatabase } from './pgbouncer.js';

/** Well under the notifier's own poll, which would hide a missed notification. */
const SOON = { timeout: 15_000 };

test.for(['directly', 'through a pooler'])(
  "a change on one server closes the other's tunnels and streams, and so does a key's expiry: %s",
  async (way, { skip }) => {
    // The pooler comes first, so that it outlasts the servers' clean-up.
    const pooled = way === 'directly' ? {} : { SANDPEN_DATABASE_URL: (await pooledDatabase(skip)).pooled };
    const [one, two] = await replicas();
    for (const server of [one, two]) {
      Object.assign(server.env, pooled);
      await server.start(['--pool-size', '0', '--allow-private', '127.0.0.1']);
    }
    const { port, sockets } = await listen(createServer((socket) => socket.resume()));
    const host = `127.0.0.1:${port}`;
    const openTunnels = () => [...sockets].filter((socket) => !socket.destroyed).length;

    // Either server may carry a box's tunnels, so each change is made on both in turn.
    for (const server of [one, two]) {
      const changes = [
        [{ allow: [host] }, async (id: string) => (await server.client.boxes.get(id)).setNetwork({ allow: [] })],
        [{ secrets: ['TOKEN'] }, () => server.client.vault.set('TOKEN', { value: 'secret', hosts: ['example.com'] })],
      ] as const;
      for (const [settings, change] of changes) {
        await one.client.vault.set('TOKEN', { value: 'secret', hosts: [host] });
        const box = await one.client.boxes.create(settings);
        await box.spawn(['curl', '-sp', '--noproxy', '', `http://${host}`]);
        await expect.poll(openTunnels).toBe(1);
        await change(box.id);
        await expect.poll(openTunnels, SOON).toBe(0);
      }
    }

    const box = await one.client.boxes.create();
    const { id } = await box.spawn('echo on; sleep 600');
    for (const ttl of [undefined, '5s']) {
      const key = await one.client.keys.create({ scopes: ['admin'], ttl });
      const reply = await fetch(`${two.url}/v1/boxes/${box.id}/execs/${id}/output?follow=true`, {
        headers: { authorization: `Bearer ${key.key}` },
      });
      expect(reply.status).toBe(200);
      let isCut = false;
      reply.text().catch(() => {
        isCut = true;
      });
      if (!ttl) await one.client.keys.revoke(key.id);
      await expect.poll(() => isCut, SOON).toBe(true);
    }
  },
);
