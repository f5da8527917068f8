import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readdirSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { TestProject } from 'vitest/node';
import { CLI, launch, removeTree } from './processes.js';

// Building the `host` image is a third of a server's first start, and syncs the whole disk. So one server builds it
// before the tests, and the others link to it. Servers that a client starts, or another user runs, still build their own.

export default async function buildHostImage({ provide }: TestProject) {
  const folder = mkdtempSync(join(tmpdir(), 'sandpen-image-'));
  const server = launch([...CLI, 'server', 'start', '--json', '--port', '0', '--pool-size', '0'], {
    env: { PATH: process.env.PATH, HOME: folder, SANDPEN_HOME: folder },
  });
  await Promise.race([once(server.child.stdout, 'data'), server.done]);
  server.child.kill();
  const { code, stderr } = await server.done;
  if (code !== 0) throw new Error(`No server starts on this host:\n${stderr}`);
  provide('hostImages', join(folder, 'images'));
  return () => removeTree(folder);
}

/** Does nothing to a data folder that has an image already. */
export function linkHostImage(hostImages: string, home: string) {
  const images = join(home, 'images');
  mkdirSync(images, { recursive: true, mode: 0o700 });
  if (readdirSync(images).length > 0) return;
  for (const name of readdirSync(hostImages)) symlinkSync(join(hostImages, name), join(images, name));
}
