import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { afterAll, beforeAll, inject } from 'vitest';
import { useCluster } from '../cluster/support/use.js';
import { useServer } from '../support/server.js';
import { useInternet } from '../support/upstream.js';
import farSide from './far-side.cjs';

function useLocal() {
  const internet = useInternet();
  const far = { host: '' };
  const upstream = createServer(farSide);
  beforeAll(async () => {
    const [cert, key] = ['cert.pem', 'key.pem'].map((name) => readFileSync(internet.path(name)));
    upstream.setSecureContext({ cert, key });
    await once(upstream.listen(0, '127.0.0.1'), 'listening');
    far.host = `api.example.test:${(upstream.address() as AddressInfo).port}`;
  });
  afterAll(() => void upstream.close());
  return { server: useServer(internet.flags, internet.env), far };
}

/** A server with whichever driver this run is about, and an HTTPS host that its boxes may be allowed to reach. */
export function useTarget() {
  return inject('cluster') ? { server: useCluster(), far: { host: 'api.example.test:443' } } : useLocal();
}
