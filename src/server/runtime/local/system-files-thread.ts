// A thread that writes the `host` image's folders and its /etc, and then ends.

import { existsSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';
import { parentPort, workerData } from 'node:worker_threads';
import { DEFAULT_USER, WORKSPACE } from '../../../protocol/paths.js';
import { accountFiles, noteOfChanged } from './etc.js';
import { readShipped } from './packages/shipped.js';
import { file, folder, link, writeTree } from './packages/tree.js';

export interface SystemFiles {
  draft: string;
  /** The files of /etc that are no package's. */
  etc: Record<string, string>;
  /** The folders of the images before it. */
  earlier: string[];
  ownsUsr: boolean;
}

/** The folders that belong to a package's account. */
export type Owned = ReturnType<typeof writeTree>;

const FOLDERS = `dev proc sys run usr root opt srv mnt media tmp var/tmp var/log var/cache var/lib etc/profile.d
  etc/sudoers.d ${WORKSPACE} ${DEFAULT_USER.home}`.split(/\s+/);
const APT_FOLDERS = `var/cache/apt/archives/partial var/lib/apt/lists/partial var/log/apt etc/apt/apt.conf.d
  etc/apt/preferences.d etc/apt/sources.list.d etc/dpkg/dpkg.cfg.d`.split(/\s+/);

function writeSystemFiles({ draft, etc, earlier, ownsUsr }: SystemFiles): Owned {
  const { tree, accounts, changed } = readShipped(
    '/',
    earlier.map((image) => join(image, 'root')),
  );
  for (const path of [...FOLDERS, ...(ownsUsr ? APT_FOLDERS : [])]) tree.set(resolve('/', path), folder());
  tree.set('/tmp', folder(0o1777)).set('/var/tmp', folder(0o1777)).set('/root', folder(0o700));
  tree.set('/var/run', link('/run')).set('/var/lock', link('/run/lock')).set('/etc/mtab', link('/proc/self/mounts'));
  for (const name of ['bin', 'sbin', 'lib', 'lib32', 'lib64', 'libx32'])
    if (existsSync(`/usr/${name}`)) tree.set(`/${name}`, link(`usr/${name}`));

  const modes: Record<string, number> = { shadow: 0o600, sudoers: 0o440 };
  for (const [name, text] of Object.entries({ ...etc, ...accountFiles(accounts) })) {
    tree.set(`/etc/${name}`, file(text, modes[name]));
    const homes = name.startsWith('skel/') ? ['/root', DEFAULT_USER.home] : [];
    for (const home of homes) tree.set(join(home, basename(name)), file(text));
  }
  if (changed.length > 0) tree.set('/etc/sandpen/changed-on-host', file(noteOfChanged(changed)));
  if (!ownsUsr) tree.set('/etc/sudo.conf', file('Path plugin_dir /usr/local/libexec/sudo/\n'));

  const partOf = (isInUsr: boolean) => new Map([...tree].filter(([path]) => path.startsWith('/usr/') === isInUsr));
  writeTree(partOf(true), draft);
  return writeTree(partOf(false), join(draft, 'root'));
}

parentPort?.postMessage(writeSystemFiles(workerData));
