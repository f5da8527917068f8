import { existsSync, realpathSync, statSync } from 'node:fs';
import { chmod, copyFile, cp, mkdir, readdir, rename, symlink, writeFile } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { readIfPresent } from '../../../api/home.js';
import { VERSION } from '../../../api/version.js';
import { DEFAULT_USER, WORKSPACE } from '../../../protocol/paths.js';
import { fsyncPath } from '../../platform/util/files.js';
import { sha256 } from '../../platform/util/ids.js';
import { librariesOf } from '../../platform/util/libraries.js';
import type { Enter, Step } from './enter.js';
import { COPIED_FROM_ETC, generatedEtc } from './etc.js';
import { type IdMap, outerId } from './id-map.js';
import { copyPublic, publicPartsOf } from './public-files.js';

/** These parts of the host's /usr are where people keep their own things, so a box gets empty ones. */
export const HIDDEN_IN_USR = ['local', 'etc', 'src'];
export const HOST_IMAGE_VARIABLES = { NPM_CONFIG_PREFIX: '/usr/local', NPM_CONFIG_UPDATE_NOTIFIER: 'false' };

const FOLDERS = `dev proc sys run usr root opt srv mnt media tmp var/tmp var/log var/cache var/lib etc/profile.d
  etc/sudoers.d ${WORKSPACE} ${DEFAULT_USER.home}`.split(/\s+/);
const APT_FOLDERS = `var/cache/apt/archives/partial var/lib/apt/lists/partial var/log/apt etc/apt/apt.conf.d
  etc/apt/preferences.d etc/apt/sources.list.d etc/dpkg/dpkg.cfg.d`.split(/\s+/);
const LOCAL_FOLDERS = ['bin', 'sbin', 'etc', 'include', 'lib', 'share', 'src'];

const NO_APT = `#!/bin/sh
echo "$(basename "$0"): this box cannot install system packages, because the host's /usr is read-only here." >&2
echo "Use an image of its own (--image debian:12), or install the package on the host." >&2
exit 100
`;

export function hostVersions(): string {
  const os = /^PRETTY_NAME="?([^"\n]*)/m.exec(readIfPresent('/etc/os-release') ?? '')?.[1] ?? 'Linux';
  const python = basename(realpathSync('/usr/bin/python3')).replace('python', 'Python ');
  return `${os}, ${python} and Node ${process.versions.node.split('.')[0]}`;
}

interface Options {
  imagesDir: string;
  ids: IdMap;
  enter: Enter;
  /** The host's /usr can be an idmapped layer, so the box's root owns it. */
  ownsUsr: boolean;
}

/**
 * Returns the folder of the `host` image's skeleton, and builds it if the host has changed. It holds three layers:
 * `root`, and `usr` and `mask` to go over the host's /usr.
 */
export async function ensureHostImage({ imagesDir, ids, enter, ownsUsr }: Options): Promise<string> {
  const changes = [process.execPath, '/var/lib/dpkg/status', '/etc/ld.so.cache', '/etc/ssl/certs'].map(
    (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs,
  );
  const fingerprint = sha256(JSON.stringify([VERSION, process.execPath, ownsUsr, changes, generatedEtc()]));
  const image = join(imagesDir, `host-${fingerprint.slice(0, 16)}`);
  if (existsSync(image)) return image;

  const draft = `${image}.new`;
  await enter([['run', 'rm', '-rf', draft]]);
  await Promise.all([buildRoot(join(draft, 'root'), ownsUsr), buildUsr(draft, ownsUsr)]);

  const owner = (id: number) => `${outerId(ids, id)}:${outerId(ids, id)}`;
  const users = [`root${WORKSPACE}`, `root${DEFAULT_USER.home}`, 'usr/local'];
  const makeSudoSetuid: Step[] = [
    ['run', 'chown', '-hR', owner(0), 'usr/local/bin/sudo', 'usr/local/libexec/sudo'],
    ['run', 'chmod', '4755', 'usr/local/bin/sudo'],
  ];
  await enter([
    ['chdir', draft],
    ['run', 'chown', '-hR', owner(0), 'root', 'usr', 'mask'],
    ['run', 'chown', '-hR', owner(DEFAULT_USER.uid), ...users],
    ...(ownsUsr ? [] : makeSudoSetuid),
    // Without this, a power cut could leave an image of empty files under the final name.
    ['run', 'sync', '--file-system', '.'],
  ]);
  await rename(draft, image);
  await fsyncPath(imagesDir);
  return image;
}

async function put(path: string, content: string, mode = 0o644): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  await writeFile(path, content, { mode });
}

async function buildRoot(root: string, ownsUsr: boolean): Promise<void> {
  for (const folder of [...FOLDERS, ...(ownsUsr ? APT_FOLDERS : [])])
    await mkdir(join(root, folder), { recursive: true });
  for (const folder of ['tmp', 'var/tmp']) await chmod(join(root, folder), 0o1777);
  await chmod(join(root, 'root'), 0o700);
  await symlink('/run', join(root, 'var/run'));
  await symlink('/run/lock', join(root, 'var/lock'));
  await symlink('/proc/self/mounts', join(root, 'etc/mtab'));
  for (const name of ['bin', 'sbin', 'lib', 'lib32', 'lib64', 'libx32']) {
    if (existsSync(`/usr/${name}`)) await symlink(`usr/${name}`, join(root, name));
  }

  const candidates = [...(await readdir('/etc')), 'ssl/certs', 'ssl/openssl.cnf', 'dpkg/origins', 'apt/trusted.gpg.d'];
  const copied = candidates.filter((name) => COPIED_FROM_ETC.test(name));
  // dpkg's `statoverride` names accounts that only the host has.
  const packages = ['status', 'diversions', 'info', 'alternatives', 'triggers', 'updates'];
  await Promise.all([
    copyPublic('/etc', join(root, 'etc'), copied),
    copyPublic('/', root, ownsUsr ? packages.map((name) => `var/lib/dpkg/${name}`) : []),
  ]);

  const modes: Record<string, number> = { shadow: 0o600, sudoers: 0o440 };
  for (const [name, content] of Object.entries(generatedEtc()))
    await put(join(root, 'etc', name), content, modes[name]);
  if (!ownsUsr) await put(join(root, 'etc/sudo.conf'), 'Path plugin_dir /usr/local/libexec/sudo/\n');
  for (const home of ['root', DEFAULT_USER.home])
    await cp(join(root, 'etc/skel'), join(root, home), { recursive: true });
}

async function buildUsr(draft: string, ownsUsr: boolean): Promise<void> {
  const local = join(draft, 'usr/local');
  for (const name of HIDDEN_IN_USR) {
    // In an overlay, a file hides every folder of its name in the layers below.
    await put(join(draft, 'mask', name), '');
    await mkdir(join(draft, 'usr', name), { recursive: true });
  }
  for (const name of LOCAL_FOLDERS) await mkdir(join(local, name));
  await addNode(local);
  if (!existsSync('/usr/bin/python')) await symlink('/usr/bin/python3', join(local, 'bin/python'));
  if (ownsUsr) return;

  // sudo runs only if the box's root owns it and its plugins.
  const plugins = ['/usr/libexec/sudo', '/usr/lib/sudo'].find(existsSync);
  await copyFile('/usr/bin/sudo', join(local, 'bin/sudo'));
  await mkdir(join(local, 'libexec/sudo'), { recursive: true });
  if (plugins) await copyPublic(plugins, join(local, 'libexec/sudo'), ['.']);
  for (const name of ['apt', 'apt-get']) await put(join(local, 'bin', name), NO_APT, 0o755);
}

/** A Node from a version manager, or from /usr/local, is not in the part of /usr that a box sees. */
async function addNode(local: string): Promise<void> {
  const node = realpathSync(process.execPath);
  if (node === '/usr/bin/node') return;
  await copyFile(node, join(local, 'bin/node'));
  await chmod(join(local, 'bin/node'), 0o755);

  const prefix = dirname(dirname(node));
  // Some builds, such as conda's, look for libraries of their own in ../lib.
  for (const [name, path] of await librariesOf(node))
    if (resolve(dirname(path)) === join(prefix, 'lib')) await cp(realpathSync(path), join(local, 'lib', name));

  const npm = join(prefix, 'lib/node_modules/npm');
  if (!existsSync(join(npm, 'bin/npm-cli.js'))) return;
  await cp(npm, join(local, 'lib/node_modules/npm'), {
    recursive: true,
    verbatimSymlinks: true,
    filter: publicPartsOf(join(npm, 'bin/npm-cli.js')),
  });
  for (const name of ['npm', 'npx'])
    await symlink(`../lib/node_modules/npm/bin/${name}-cli.js`, join(local, 'bin', name));
}
