import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { chmodSync, copyFileSync, mkdirSync, readFileSync, rmSync } from 'node:fs';
import { createServer, type RequestListener } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import type { AddressInfo, Server, Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { afterAll, beforeAll, onTestFinished } from 'vitest';
import { launch } from './processes.js';

function makeCertificates(folder: string) {
  const openssl = (line: string) => execFileSync('openssl', line.split(' '), { cwd: folder, stdio: 'pipe' });
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2';
  const names = 'DNS:*.example.test,DNS:localhost,DNS:*.gate.localhost,IP:127.0.0.1';
  openssl(`${request} -subj /CN=test-ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign`);
  openssl(
    `${request} -subj /CN=leaf -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key -addext subjectAltName=${names} -addext basicConstraints=CA:false`,
  );
  openssl(`${request} -subj /CN=impostor -keyout impostor.key -out impostor.pem -addext subjectAltName=${names}`);
}

/** The far side of the network, on loopback. A server that is given `env` finds each name under `.test` there. */
export function useInternet() {
  const folder = join(tmpdir(), `sandpen-far-${randomBytes(4).toString('hex')}`);
  const path = (name: string) => join(folder, name);
  beforeAll(() => {
    mkdirSync(folder);
    // A server that an ordinary user runs reads the CA here, and notes its lookups.
    chmodSync(folder, 0o777);
    makeCertificates(folder);
    copyFileSync(join(import.meta.dirname, 'resolver.cjs'), path('resolver.cjs'));
  });
  afterAll(() => rmSync(folder, { recursive: true }));

  const pair = (cert: string, key: string) => ({ cert: readFileSync(path(cert)), key: readFileSync(path(key)) });
  return {
    path,
    /** The names that the server has looked up. */
    lookups: () => readFileSync(path('lookups'), { encoding: 'utf8', flag: 'a+' }),
    flags: ['--allow-private', '127.0.0.0/8'],
    env: {
      NODE_EXTRA_CA_CERTS: path('ca.pem'),
      NODE_OPTIONS: `--require ${path('resolver.cjs')}`,
      TEST_LOOKUPS: path('lookups'),
    },
    https: (listener: RequestListener) => listen(createTlsServer(pair('cert.pem', 'key.pem'), listener)),
    impostor: (listener: RequestListener) => listen(createTlsServer(pair('impostor.pem', 'impostor.key'), listener)),
    http: (listener: RequestListener) => listen(createServer(listener)),
  };
}

/** It closes when the test ends. */
export async function listen<Kind extends Server>(server: Kind) {
  const sockets = new Set<Socket>();
  server.on('connection', (socket: Socket) => sockets.add(socket.on('error', () => {})));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return { server, sockets, port: (server.address() as AddressInfo).port };
}

/** Serves the bare repos in a folder, through git's own CGI program, to those whom `admits` likes. */
export function gitOverHttp(root: string, admits: (authorization?: string) => boolean): RequestListener {
  return async (request, response) => {
    if (!admits(request.headers.authorization))
      return void response.writeHead(401, { 'www-authenticate': 'Basic' }).end();
    const { pathname, search } = new URL(request.url, 'http://example.test');
    const env = {
      PATH: process.env.PATH,
      GIT_PROJECT_ROOT: root,
      GIT_HTTP_EXPORT_ALL: '1',
      GIT_PROTOCOL: request.headers['git-protocol'] as string,
      PATH_INFO: pathname,
      QUERY_STRING: search.slice(1),
      REQUEST_METHOD: request.method,
      REMOTE_USER: 'tester',
      CONTENT_TYPE: request.headers['content-type'],
      HTTP_CONTENT_ENCODING: request.headers['content-encoding'],
    };
    const { bytes } = await launch(['git', 'http-backend'], { env, input: await buffer(request) }).done;
    const split = bytes.indexOf('\r\n\r\n');
    const { Status = '200', ...headers } = Object.fromEntries(
      bytes
        .toString('utf8', 0, split)
        .split('\r\n')
        .map((line) => line.split(': ')),
    );
    response.writeHead(Number.parseInt(Status, 10), headers).end(bytes.subarray(split + 4));
  };
}
