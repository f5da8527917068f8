import { statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { VERSION } from '../../src/api/version.js';
import { succeed } from '../support/processes.js';
import { useInternet } from '../support/upstream.js';
import { record } from './recording.js';

const internet = useInternet();

test(`record the interface and the stored data of ${VERSION}`, async () => {
  const folder = join(import.meta.dirname, VERSION);
  expect(process.getuid(), 'Run it as root').toBe(0);
  const bundle = statSync('/etc/ssl/certs/ca-certificates.crt');
  expect(bundle.size, "Run it with `npm run record`, which hides the host's CAs").toBe(0);
  const committed = await succeed(['git', 'ls-tree', '--name-only', 'HEAD', VERSION], { cwd: import.meta.dirname });
  expect(committed, `${VERSION} is recorded, and that never changes. Raise the version first`).toBe('');
  await record(folder, internet.env);
});
