import { createServer } from 'node:http';
import { Webhook } from 'standardwebhooks';
import { expect, onTestFinished, test } from 'vitest';
import { KiB } from '../../src/api/limits.js';
import { collect, freshInstallation, useServer } from '../support/server.js';
import { listen } from '../support/upstream.js';

const server = useServer(['--pool-size', '0']);
const typesOf = (events) => events.map(({ type }) => type);

test("a follower gets a box's life in order, and a key only what its scopes show", async () => {
  const { events, boxes, vault, keys, audit } = server.client;
  const after = await events.offset();
  const seen = [];
  const following = (async () => {
    for await (const event of events.read({ after, follow: true }))
      if (seen.push(event) && event.type === 'box.delete') return;
  })();
  await vault.set('SECRET', { value: 'hush', hosts: ['example.com'] });
  const box = await boxes.create();
  await box.exec('for try in 1 2; do curl -s http://refused.example.com; done; exit 3');
  await box.delete();
  await following;
  expect(typesOf(seen)).toEqual([
    'secret.set',
    'box.create',
    'box.start',
    'exec.start',
    'egress.refuse',
    'exec.end',
    'box.delete',
  ]);
  expect(seen.map(({ seq }) => seq)).toEqual(seen.map((_, at) => after + 1 + at));
  expect(seen[5].details).toEqual({ box_id: box.id, exit_code: 3, reason: null });
  expect((await audit.list()).items.map(({ action }) => action)).not.toContain('exec.end');

  const reader = server.clientWith((await keys.create({ scopes: ['boxes:read'] })).key);
  expect(await collect(reader.events.read({ after }))).toEqual(seen.slice(1));
  const { stdout } = await server.cli(['events', '--box', box.id, '--type', 'exec']);
  expect(stdout).toMatch(/^\d+ .* exec\.start .*\n\d+ .* exec\.end .*exit_code=3\n$/);
  await expect(collect(events.read({ after: after + 1000 }))).rejects.toThrow('events end at');
});

test('a webhook gets its events signed and in order, through a failure', async () => {
  const { webhooks, storage, vault } = server.client;
  const { secret } = (await server.http('GET', '/v1/webhook-secret')).body;
  const names = [];
  let posts = 0;
  const { port } = await listen(
    createServer(async (request, response) => {
      const { events } = new Webhook(secret).verify(
        (await request.toArray()).join(''),
        request.headers as never,
      ) as never;
      if (++posts === 1) return response.writeHead(503).end();
      names.push(...(events as { details }[]).map(({ details }) => details.name));
      response.end();
    }),
  );
  await storage.put('before', '');
  const hook = await webhooks.create({ url: `http://ada:pw@127.0.0.1:${port}/hook`, types: ['object'] });
  expect((await webhooks.list()).items).toMatchObject([{ url: `http://127.0.0.1:${port}/hook` }]);
  await storage.put('0', '');
  await expect.poll(() => posts).toBe(1);
  await vault.set('OTHER', { value: 'x', plain: true });
  for (const name of ['1', '2', '3']) await storage.put(name, '');
  await expect.poll(() => names, { timeout: 20_000 }).toEqual(['0', '1', '2', '3']);
  await webhooks.remove(hook.id);
  expect((await webhooks.list()).items).toEqual([]);
});

test('large events are spread over several POSTs, and none is lost', async () => {
  const { webhooks, events } = server.client;
  const box = await server.box();
  const posts: { seq: number }[][] = [];
  let isUp = false;
  const { port } = await listen(
    createServer(async (request, response) => {
      const body = JSON.parse((await request.toArray()).join(''));
      if (isUp) posts.push(body.events);
      response.writeHead(isUp ? 200 : 503).end();
    }),
  );
  const hook = await webhooks.create({ url: `http://127.0.0.1:${port}/hook`, types: ['file'] });
  const path = `/${'x'.repeat(250)}`.repeat(16);
  for (let count = 0; count < 80; count++)
    await server.http('POST', `/v1/boxes/${box.id}/files/move`, { body: { path, to: path } });
  isUp = true;
  const expected = await collect(events.read({ after: hook.after, types: ['file'] }));
  expect(expected).toHaveLength(80);
  await expect.poll(() => posts.flat().map(({ seq }) => seq)).toEqual(expected.map(({ seq }) => seq));
  expect(Math.max(...posts.map((post) => JSON.stringify(post).length))).toBeLessThan(270 * KiB);
  await webhooks.remove(hook.id);
});

test('a follower goes on through a killed server, and is told what retention took', { tags: 'full' }, async () => {
  const own = await freshInstallation().start(['--pool-size', '0']);
  const [seen, stop] = [[], new AbortController()];
  onTestFinished(() => stop.abort());
  (async () => {
    for await (const event of own.client.events.read({ follow: true, types: ['object'], signal: stop.signal }))
      seen.push(event.details.name);
  })().catch(() => {});
  await own.client.storage.put('first', '');
  await expect.poll(() => seen).toEqual(['first']);
  await own.kill();
  await own.start(['--pool-size', '0', '--keep-events', '5s']);
  await own.client.storage.put('second', '');
  await expect.poll(() => seen).toEqual(['first', 'second']);
  const last = await own.client.events.offset();
  await expect
    .poll(() => collect(own.client.events.read()), { timeout: 30_000 })
    .toMatchObject([{ type: 'events.dropped', seq: last, details: { count: last } }]);
});

test.for(['http/json', 'http/protobuf'])(
  "traces go out as %s, under the caller's span",
  { tags: 'full' },
  async (protocol) => {
    const bodies: Buffer[] = [];
    const { port } = await listen(
      createServer(async (request, response) => {
        if (request.url === '/v1/traces' && request.headers['x-team'] === 'a')
          bodies.push(Buffer.concat(await request.toArray()));
        response.end();
      }),
    );
    const own = freshInstallation();
    Object.assign(own.env, {
      OTEL_EXPORTER_OTLP_ENDPOINT: `http://127.0.0.1:${port}`,
      OTEL_EXPORTER_OTLP_PROTOCOL: protocol,
      OTEL_EXPORTER_OTLP_HEADERS: 'x-team=a',
      OTEL_SERVICE_NAME: 'our-sandboxes',
    });
    await own.start(['--pool-size', '0']);
    const traceId = 'ab'.repeat(16);
    const headers = { traceparent: `00-${traceId}-${'cd'.repeat(8)}-01` };
    const { body: box } = await own.http('POST', '/v1/boxes', { body: {}, headers });
    await own.http('POST', `/v1/boxes/${box.id}/exec`, { body: { command: 'echo typed-canary; exit 2' }, headers });
    await own.kill('SIGTERM');

    const all = Buffer.concat(bodies).toString('latin1');
    for (const text of ['our-sandboxes', 'box.start', box.id]) expect(all).toContain(text);
    expect(all).not.toContain('typed-canary');
    if (protocol !== 'http/json') return;
    const spans = bodies.flatMap((body) => JSON.parse(`${body}`).resourceSpans[0].scopeSpans[0].spans);
    const ours = spans.filter((span) => span.traceId === traceId);
    const parentOf = ({ parentSpanId }) => ours.find(({ spanId }) => spanId === parentSpanId)?.name ?? 'caller';
    expect(Object.fromEntries(ours.map((span) => [span.name, parentOf(span)]))).toEqual({
      'POST /v1/boxes': 'caller',
      'box.start': 'POST /v1/boxes',
      'POST /v1/boxes/{id}/exec': 'caller',
      exec: 'POST /v1/boxes/{id}/exec',
    });
  },
);
