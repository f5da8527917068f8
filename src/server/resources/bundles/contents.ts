import { existsSync, realpathSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { SandpenError } from '../../../api/errors.js';
import { START_FILE } from '../../../protocol/paths.js';
import { shipped } from '../../platform/util/files.js';
import { librariesOf } from '../../platform/util/libraries.js';
import { findProgram } from '../../runtime/index.js';

function requireProgram(name: string): string {
  const path = findProgram(name);
  if (!path) throw new SandpenError('setup_failed', `${name} is missing.`, 'Run: sandpen setup');
  return path;
}

export function findBun(): string {
  const name = `@oven/bun-linux-${process.arch === 'arm64' ? 'aarch64' : process.arch}`;
  try {
    return createRequire(import.meta.url).resolve(`${name}/bin/bun`);
  } catch (cause) {
    const hint = 'Install Sandpen again, without --omit=optional, on Linux with glibc for x86-64 or ARM64.';
    throw new SandpenError('setup_failed', `The package ${name}, which runs the guest, is missing.`, hint, { cause });
  }
}

/** What tmux needs of its system. A glibc that lacks the locale's file has it built in. */
function terminalData(): Record<string, string> {
  const places = {
    'terminfo/x/xterm-256color': ['/usr/lib', '/lib', '/usr/share'],
    'locale/C.utf8/LC_CTYPE': ['/usr/lib'],
    'locale/C.UTF-8/LC_CTYPE': ['/usr/lib'],
  };
  const found = Object.entries(places).map(([name, tops]) => [
    name,
    tops.map((top) => join(top, name)).find(existsSync),
  ]);
  return Object.fromEntries(found.filter(([, path]) => path));
}

/** Each file of a bundle, and where this host has it. With its own loader and libraries, it needs nothing of an image. */
export async function bundleContents(): Promise<Map<string, string>> {
  const linked = {
    'bin/bun': findBun(),
    'bin/env': requireProgram('env'),
    'bin/setsid': requireProgram('setsid'),
    'bin/setpriv': requireProgram('setpriv'),
    'bin/tmux': requireProgram('tmux'),
  };
  const files = Object.entries({
    ...linked,
    'bin/tini': requireProgram('tini-static'),
    'guest.cjs': shipped('guest.cjs'),
    // A tarball that was built where Bun does not run has no bytecode. Its guests only start more slowly.
    ...(existsSync(shipped('guest.cjs.jsc')) && { 'guest.cjs.jsc': shipped('guest.cjs.jsc') }),
    [START_FILE]: shipped('guest-start.json'),
    ...terminalData(),
  });

  for (const [name, path] of await librariesOf(...Object.values(linked))) files.push([`lib/${name}`, path]);
  return new Map(files.map(([name, path]) => [name, realpathSync(path)] as const).sort());
}
