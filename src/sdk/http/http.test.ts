import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import { type AddressInfo, createServer as createTcpServer, type Server, type Socket } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { describe, expect, onTestFinished, test } from 'vitest';
import { MiB } from '../../api/limits.js';
import { type Body, send } from '../http.js';
import { ReplyParser } from './parser.js';

const OK = 'HTTP/1.1 200 OK\r\n';
const CHUNKED = `${OK}Transfer-Encoding: chunked\r\n\r\n`;

function parse(text: string, cuts: number[] = []) {
  const read = { status: 0, body: '' };
  const parser = new ReplyParser({
    head: (status) => Object.assign(read, { status }),
    data: (bytes) => Object.assign(read, { body: read.body + bytes.toString('latin1') }),
  });
  const ends = [...cuts.map((cut) => cut % text.length).sort((a, b) => a - b), text.length];
  for (const [index, end] of ends.entries()) parser.push(Buffer.from(text.slice(ends[index - 1] ?? 0, end), 'latin1'));
  parser.end();
  return { ...read, trailers: Object.fromEntries(parser.trailers), isReusable: parser.isReusable };
}

describe('the parser of replies', () => {
  const chunks = fc.array(fc.string({ unit: fc.constantFrom('\r', '\n', '0', 'a', '\xff'), minLength: 1 }));
  const chunked = (parts: string[]) =>
    `${CHUNKED}${parts.map((part) => `${part.length.toString(16)};a=b\r\n${part}\r\n`).join('')}0\r\nWhy: so\r\n\r\n`;
  const sized = (parts: string[]) => `${OK}Content-Length: ${parts.join('').length}\r\n\r\n${parts.join('')}`;

  test('reads the same, wherever the bytes are cut', () => {
    const property = fc.property(chunks, fc.array(fc.nat()), (parts, cuts) => {
      const whole = { status: 200, body: parts.join(''), trailers: {}, isReusable: true };
      expect(parse(chunked(parts), cuts)).toEqual({ ...whole, trailers: { why: 'so' } });
      expect(parse(`HTTP/1.1 103 Early Hints\r\nContent-Length: 9\r\n\r\n${sized(parts)}`, cuts)).toEqual(whole);
      expect(parse(`${OK}\r\n${whole.body}`, cuts)).toEqual({ ...whole, isReusable: false });
    });
    fc.assert(property, { seed: 1 });
  });

  test('takes no part of a reply for the whole', () => {
    const property = fc.property(chunks, fc.nat(), (parts, cut) => {
      for (const text of [chunked(parts), sized(parts)])
        expect(() => parse(text.slice(0, cut % text.length))).toThrow();
    });
    fc.assert(property, { seed: 1 });
  });

  test.each([
    ['HTTP/1.1 204 No Content\r\n\r\n', true],
    [`${OK}Connection: Close\r\nContent-Length: 0\r\n\r\n`, false],
    ['HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n', false],
  ])('knows whether the connection lasts after %j', (text, isReusable) => {
    expect(parse(text)).toMatchObject({ isReusable });
  });

  test.each([
    ['does not speak HTTP', 'SSH-'],
    ['no status', 'HTTP/1.1 fine\r\n'],
    ['no name', `${OK}nothing\r\n`],
    ['length is unclear', `${OK}Content-Length: -1\r\n\r\n`],
    ['length is unclear', `${OK}Content-Length: 1\r\nContent-Length: 2\r\n\r\n`],
    ['length is unclear', `${OK}Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n`],
    ['length is unclear', `${OK}Transfer-Encoding: gzip\r\n\r\n`],
    ['no size', `${CHUNKED}zz\r\n`],
    ['longer than its size', `${CHUNKED}1\r\nab\r\n`],
    ['more followed', `${OK}Content-Length: 1\r\n\r\nab`],
    ['too many headers', `${OK}${'a: b\r\n'.repeat(20_000)}`],
    ['too many headers', 'HTTP/1.1 100 Continue\r\n\r\n'.repeat(5000)],
  ])('refuses a malformed one: %s', (why, text) => {
    expect(() => parse(text)).toThrow(why);
  });
});

async function listen(server: Server) {
  const sockets: Socket[] = [];
  server.on('connection', (socket) => sockets.push(socket.on('error', () => {})));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  const url = new URL(`http://127.0.0.1:${(server.address() as AddressInfo).port}/`);
  const post = (body?: Body, signal?: AbortSignal) => send(url, { method: 'POST', headers: {}, body, signal });
  return { url, sockets, post };
}

const serve = (listener: RequestListener) => listen(createServer(listener));
const echo: RequestListener = (request, response) =>
  buffer(request).then(
    (body) => response.end(body),
    () => {},
  );
const closing = (socket: Socket) =>
  new Promise((resolve) => (socket.closed ? resolve(0) : socket.on('close', resolve)));

async function* streamOf(...parts: (string | Error)[]): AsyncGenerator<Uint8Array> {
  for (const part of parts) {
    await sleep(1);
    if (part instanceof Error) throw part;
    yield Buffer.from(part);
  }
}

describe('plain HTTP', () => {
  test('sends each kind of body, all over one connection', async () => {
    const { post, sockets } = await serve(echo);
    const large = 'é'.repeat(3 * MiB);
    const bodies = [undefined, 'é', new TextEncoder().encode('é'), streamOf('a', '', 'é'), streamOf(large)];
    const echoed: string[] = [];
    for (const body of bodies) echoed.push((await (await post(body)).bytes()).toString());
    expect(echoed).toEqual(['', 'é', 'é', 'aé', large]);
    expect(sockets).toHaveLength(1);
  });

  test('keeps replies apart that arrive at once', async () => {
    const { post } = await serve(echo);
    const bodies = Array.from({ length: 20 }, (_, index) => Buffer.alloc(100_000 * index, index));
    const echoed = await Promise.all(bodies.map(async (body) => (await post(body)).bytes()));
    expect(Buffer.concat(echoed).equals(Buffer.concat(bodies))).toBe(true);
  });

  test('overwrites no chunk that a slow, transient reader still holds', async () => {
    const sent = randomBytes(12 * MiB);
    const { url } = await serve((_, response) => response.end(sent));
    const copies: Buffer[] = [];
    for await (const chunk of await send(url, { method: 'GET', headers: {}, transient: true })) {
      await sleep(1);
      copies.push(Buffer.from(chunk));
    }
    expect(Buffer.concat(copies).equals(sent)).toBe(true);
  });

  test.each([
    ['closed', (socket: Socket) => socket.end()],
    ['sent a stray reply on', (socket: Socket) => socket.write(`${OK}Content-Length: 5\r\n\r\nstray`)],
  ])('drops an idle connection that the server has %s', async (_, act) => {
    const { post, sockets } = await serve(echo);
    await (await post('one')).bytes();
    act(sockets[0]);
    await closing(sockets[0]);
    expect(`${await (await post('two')).bytes()}`).toBe('two');
  });

  test('does not use a connection that the server is about to close', async () => {
    const { post, sockets } = await serve((_, response) => response.setHeader('keep-alive', 'timeout=1').end());
    await (await post()).bytes();
    await (await post()).bytes();
    expect(sockets).toHaveLength(2);
  });

  test('holds the server back while nobody reads, and hangs up when the reader leaves', async () => {
    let sent = 0;
    const { post, sockets } = await serve(async (_, response) => {
      for (; !response.destroyed; sent += MiB)
        if (!response.write(Buffer.alloc(MiB))) await new Promise((resolve) => response.once('drain', resolve));
    });
    const reply = await post();
    await sleep(200);
    expect(sent).toBeLessThan(32 * MiB);
    let read = 0;
    for await (const chunk of reply) {
      read += chunk.length;
      if (read > 40 * MiB) break;
    }
    await closing(sockets[0]);
  });

  test('leaves a request unfinished if its body fails', async () => {
    let received: Promise<Buffer> | undefined;
    const { post } = await serve((request) => {
      received = buffer(request);
      received.catch(() => {});
    });
    const failure = new Error('The disk failed.');
    async function* body() {
      while (!received) yield* streamOf('a');
      throw failure;
    }
    await expect(post(body())).rejects.toBe(failure);
    await expect(received).rejects.toThrow('aborted');
  });

  test('stops an endless upload that has been refused', async () => {
    const error = { code: 'unauthorized', message: 'No.', request_id: '1' };
    const { post, sockets } = await serve((_, response) => response.writeHead(401).end(JSON.stringify({ error })));
    async function* endless() {
      for (;;) yield* streamOf('a');
    }
    await expect(post(endless())).rejects.toMatchObject(error);
    await closing(sockets[0]);
  });

  test("rejects with the signal's reason, before the reply and within it", async () => {
    const { post } = await serve((request, response) => request.on('data', () => response.write('a')));
    await expect(post('', AbortSignal.abort('early'))).rejects.toBe('early');
    await expect(post('', AbortSignal.timeout(10))).rejects.toMatchObject({ name: 'TimeoutError' });
    const aborter = new AbortController();
    const reading = (await post('a', aborter.signal)).bytes();
    aborter.abort('late');
    await expect(reading).rejects.toBe('late');
  });

  test.each([
    ['', true],
    [`${CHUNKED}1\r\na\r\n`, true],
    ['SSH-2.0\r\n', false],
  ])('says whether a server that answers %j may have acted', async (answer, delivered) => {
    const { post } = await listen(createTcpServer((socket) => socket.once('data', () => socket.end(answer))));
    await expect(post().then((reply) => reply.bytes())).rejects.toMatchObject({ code: 'unreachable', delivered });
  });

  test('refuses a header that would start another', async () => {
    const { url } = await serve(echo);
    await expect(send(url, { method: 'GET', headers: { a: 'b\r\nc: d' } })).rejects.toThrow('not printable');
  });
});
