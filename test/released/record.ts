import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { VERSION } from '../../src/api/version.js';
import { addBelongings } from '../support/belongings.js';
import { describeInterface } from '../support/interface/index.js';
import { succeed } from '../support/processes.js';
import { freshInstallation } from '../support/server.js';

const folder = join(import.meta.dirname, VERSION);
/** A server makes these anew, and they hold the host's programs. */
const LEFT_OUT = ['bundles', 'images', 'tools', 'egress', 'store/spare'].map((name) => `--exclude=./${name}`);

/** A line for each route, command, type or tool, so that a change reads well. */
function inLines(value: unknown, depth = 2): string {
  if (depth === 0 || typeof value !== 'object' || Array.isArray(value)) return JSON.stringify(value);
  const lines = Object.entries(value).map(([name, each]) => `${JSON.stringify(name)}: ${inLines(each, depth - 1)}`);
  return `{\n${lines.join(',\n')}\n}`;
}

test(`record the interface and the stored data of ${VERSION}`, async () => {
  expect(process.getuid(), 'Run it as root').toBe(0);
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder);
  const save = (name: string, value: unknown) => writeFileSync(join(folder, `${name}.json`), `${inLines(value)}\n`);
  for (const [part, description] of Object.entries(await describeInterface())) save(part, description);

  const server = await freshInstallation().start(['--pool-size', '0']);
  save('belongings', await addBelongings(server));
  await server.json(['server', 'backup', join(folder, 'backup.tar.gz')]);
  await server.json(['server', 'stop', '--all']);
  await server.kill();
  const flags = ['--sparse', '--format=posix', '--numeric-owner', '--xattrs', '--xattrs-include=*', ...LEFT_OUT];
  await succeed(['tar', '-czf', join(folder, 'data.tar.gz'), '-C', server.home, ...flags, '.']);
});
