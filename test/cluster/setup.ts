import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { needsEnforcer, startEnforcing, stopEnforcing } from './support/enforcement.js';
import { prepareImages } from './support/images.js';
import { kubectl, run } from './support/kubectl.js';
import {
  installChart,
  newNamespace,
  prepareState,
  removeNamespace,
  startService,
  WORKSPACES,
} from './support/release.js';

const FAR_HOST = 'api.example.test';

/** Returns the chart's values with which the server finds that host, and trusts it. */
async function startFarSide(namespace: string, image: string) {
  const folder = mkdtempSync(join(tmpdir(), 'sandpen-far-'));
  const [certFile, keyFile] = [join(folder, 'ca.pem'), join(folder, 'key.pem')];
  const request = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=${FAR_HOST}`;
  await run([
    'openssl',
    ...request.split(' '),
    '-addext',
    `subjectAltName=DNS:${FAR_HOST}`,
    '-keyout',
    keyFile,
    '-out',
    certFile,
  ]);
  const [cert, key] = [certFile, keyFile].map((path) => readFileSync(path, 'utf8'));
  await kubectl(namespace, 'create', 'configmap', 'trust', `--from-file=${certFile}`);
  rmSync(folder, { recursive: true });

  const handler = readFileSync(join(import.meta.dirname, '../contract/far-side.cjs'), 'utf8');
  const script = `${handler}\nhttps.createServer(${JSON.stringify({ cert, key })}, module.exports).listen(443);`;
  const ip = await startService(namespace, 'far-side', { image, command: ['node', '-e', script], ports: [443] });
  return { ip, values: { trustConfigMap: 'trust', podSpec: { hostAliases: [{ ip, hostnames: [FAR_HOST] }] } } };
}

export default async function setup({ provide }) {
  const [images, namespace] = [await prepareImages(), await newNamespace()];
  async function teardown() {
    if (process.env.SANDPEN_TEST_KEEP) return;
    await removeNamespace(namespace);
    if (needsEnforcer) await stopEnforcing();
  }
  try {
    const [state, far] = await Promise.all([
      prepareState(namespace, images),
      startFarSide(namespace, images.sandpen),
      needsEnforcer && startEnforcing(images.sandpen),
    ]);
    const settings = {
      'pool-size': 1,
      'pool-memory': '512M',
      'allow-private': far.ip,
      'npm-registry': `https://${FAR_HOST}`,
      'kubernetes-volume-size': '1G',
      'kubernetes-schedule-timeout': '20s',
    };
    const values = {
      image: images.sandpen,
      ...state,
      ...far.values,
      boxes: { namespace },
      workspaces: WORKSPACES,
      settings,
    };
    provide('cluster', { namespace, images, farAddress: far.ip, key: await installChart(namespace, values) });
    return teardown;
  } catch (error) {
    await teardown();
    throw error;
  }
}
