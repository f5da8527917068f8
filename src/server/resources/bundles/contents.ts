import { existsSync, realpathSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { SandpenError } from '../../../api/errors.js';
import { shipped } from '../../platform/util/files.js';
import { librariesOf } from '../../platform/util/libraries.js';
import { findProgram } from '../../runtime/index.js';

function requireProgram(name: string): string {
  const path = findProgram(name);
  if (!path) throw new SandpenError('setup_failed', `${name} is missing.`, 'Run: sandpen setup');
  return path;
}

/** The guest loads koffi's addon by itself, from koffi's package for this platform. */
function koffiAddon(): string {
  const koffi = createRequire(import.meta.url).resolve('koffi');
  const platform = createRequire(koffi).resolve(`@koromix/koffi-linux-${process.arch}`);
  return join(dirname(platform), `linux_${process.arch}`, 'koffi.node');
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
    'bin/node': process.execPath,
    'bin/setsid': requireProgram('setsid'),
    'bin/setpriv': requireProgram('setpriv'),
    'bin/tmux': requireProgram('tmux'),
    'lib/koffi.node': koffiAddon(),
  };
  const files = Object.entries({
    ...linked,
    'bin/tini': requireProgram('tini-static'),
    'guest.cjs': shipped('guest.cjs'),
    ...terminalData(),
  });

  for (const [name, path] of await librariesOf(...Object.values(linked))) files.push([`lib/${name}`, path]);
  return new Map(files.map(([name, path]) => [name, realpathSync(path)] as const).sort());
}
