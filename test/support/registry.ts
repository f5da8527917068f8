import { execFileSync } from 'node:child_process';
import { randomUUID, sign, X509Certificate } from 'node:crypto';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer, type RequestListener } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import type { Artifact } from './images.js';
import { launch } from './processes.js';
import { listen } from './upstream.js';

export const LOGIN = 'ada:pass:word';
export const BASIC = `Basic ${Buffer.from(LOGIN).toString('base64')}`;

/** Debian's docker-registry on loopback, until the test ends. `authorization` may push to the repository `app`. */
export async function startRegistry(auth?: 'basic' | 'token') {
  const folder = mkdtempSync(join(tmpdir(), 'sandpen-registry-'));
  const { config, authorization } = auth
    ? await { basic, token }[auth](folder)
    : { config: undefined, authorization: undefined };
  const storage = { filesystem: { rootdirectory: join(folder, 'data') } };
  const settings = { version: '0.1', storage, http: { addr: '127.0.0.1:0' }, auth: config };
  writeFileSync(join(folder, 'config.yml'), JSON.stringify(settings));
  const registry = launch(['docker-registry', 'serve', join(folder, 'config.yml')]);
  onTestFinished(async () => {
    registry.child.kill('SIGKILL');
    await registry.done;
    rmSync(folder, { recursive: true });
  });
  const listening = /listening on ([\d.:]+)/;
  await expect.poll(() => registry.text('stderr')).toMatch(listening);
  return { host: listening.exec(registry.text('stderr'))[1], authorization };
}

function basic(folder: string) {
  const hash = execFileSync('perl', ['-e', 'print crypt shift, shift', 'pass:word', `$2b$04$${'.'.repeat(22)}`]);
  writeFileSync(join(folder, 'htpasswd'), `ada:${hash}\n`);
  return { config: { htpasswd: { realm: 'test', path: join(folder, 'htpasswd') } }, authorization: BASIC };
}

/** A token server that gives what is asked for to LOGIN, and nothing to anybody else. */
async function token(folder: string) {
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=tokens';
  execFileSync('openssl', `${request} -keyout key.pem -out cert.pem`.split(' '), { cwd: folder, stdio: 'pipe' });
  const [key, cert] = ['key.pem', 'cert.pem'].map((name) => readFileSync(join(folder, name)));
  const encode = (value: object) => Buffer.from(JSON.stringify(value)).toString('base64url');

  function issue(aud: string, scope: string) {
    const [type, name, actions = ''] = scope.split(':');
    const [now, access] = [Math.floor(Date.now() / 1000), [{ type, name, actions: actions.split(',') }]];
    const head = encode({ typ: 'JWT', alg: 'ES256', x5c: [new X509Certificate(cert).raw.toString('base64')] });
    const claims = encode({
      iss: 'test',
      sub: 'ada',
      aud,
      nbf: now,
      iat: now,
      exp: now + 600,
      jti: randomUUID(),
      access,
    });
    const signature = sign('sha256', Buffer.from(`${head}.${claims}`), { key, dsaEncoding: 'ieee-p1363' });
    return `${head}.${claims}.${signature.toString('base64url')}`;
  }
  const { port } = await listen(
    createServer(({ url, headers }, response) => {
      const query = new URL(url, 'http://localhost').searchParams;
      if (headers.authorization && headers.authorization !== BASIC) return void response.writeHead(401).end();
      response.end(
        JSON.stringify({ token: issue(query.get('service'), headers.authorization ? query.get('scope') : '') }),
      );
    }),
  );
  const realm = `http://127.0.0.1:${port}/token`;
  return {
    config: { token: { realm, service: 'registry', issuer: 'test', rootcertbundle: join(folder, 'cert.pem') } },
    authorization: `Bearer ${issue('registry', 'repository:app:pull,push')}`,
  };
}

/** The least of a registry: it serves one artifact under every name. A test wraps it to make it misbehave. */
export function serving({ top, manifests, blobs }: Artifact): RequestListener {
  return ({ url }, response) => {
    const found = [...manifests, ...blobs].find(({ descriptor }) => url.endsWith(descriptor.digest));
    const bytes = (found ?? (url.includes('/manifests/') ? top : undefined))?.bytes;
    response.writeHead(bytes ? 200 : 404).end(bytes);
  };
}
