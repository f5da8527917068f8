import { once } from 'node:events';
import { existsSync, realpathSync, statSync } from 'node:fs';
import { chmod, copyFile, cp, mkdir, readdir, rename, symlink, writeFile } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { Worker } from 'node:worker_threads';
import { readIfPresent } from '../../../api/home.js';
import { VERSION } from '../../../api/version.js';
import { DEFAULT_USER, WORKSPACE } from '../../../protocol/paths.js';
import { fsyncPath, shipped } from '../../platform/util/files.js';
import { sha256 } from '../../platform/util/ids.js';
import { librariesOf } from '../../platform/util/libraries.js';
import type { Enter, Step } from './enter.js';
import { generatedEtc } from './etc.js';
import { addHostFiles, describeHostFiles } from './host-files.js';
import { type IdMap, outerId } from './id-map.js';
import { copyPublic, publicPartsOf } from './public-files.js';
import type { Owned, SystemFiles } from './system-files-thread.js';

/** These parts of the host's /usr are where people keep their own things, so a box gets empty ones. */
export const HIDDEN_IN_USR = ['local', 'etc', 'src'];
export const HOST_IMAGE_VARIABLES = {
  NPM_CONFIG_PREFIX: '/usr/local',
  NPM_CONFIG_UPDATE_NOTIFIER: 'false',
  UV_BREAK_SYSTEM_PACKAGES: '1',
};

const LOCAL_FOLDERS = ['bin', 'sbin', 'etc', 'include', 'lib', 'share', 'src'];

export const DPKG_STATUS = '/var/lib/dpkg/status';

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

/** A build may be writing to it, so only the next build removes it. */
export const isDraft = (image: string): boolean => image.endsWith('.new');

interface Options {
  imagesDir: string;
  ids: IdMap;
  enter: Enter;
  /** The host's /usr can be an idmapped layer, so the box's root owns it. */
  ownsUsr: boolean;
  /** What the operator adds to it. */
  hostFiles: string[];
}

/**
 * Returns the folder of the `host` image's skeleton, and builds it if the host has changed. It holds three layers:
 * `root`, and `usr` and `mask` to go over the host's /usr.
 */
export async function ensureHostImage({ imagesDir, ids, enter, ownsUsr, hostFiles }: Options): Promise<string> {
  const changes = [process.execPath, DPKG_STATUS, '/etc/ld.so.cache', '/etc/ssl/certs'].map(
    (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs,
  );
  const etc = generatedEtc({
    hasSudoRs: existsSync('/usr/bin/sudo') && /cargo|sudo-rs/.test(realpathSync('/usr/bin/sudo')),
  });
  const added = await describeHostFiles(hostFiles);
  const fingerprint = sha256(JSON.stringify([VERSION, process.execPath, ownsUsr, changes, etc, added]));
  const image = join(imagesDir, `host-${fingerprint.slice(0, 16)}`);
  if (existsSync(image)) return image;

  const draft = `${image}.new`;
  const earlier = (await readdir(imagesDir)).map((name) => join(imagesDir, name));
  await enter([['run', 'rm', '-rf', draft, ...earlier.filter(isDraft)]]);
  const root = join(draft, 'root');
  const owned = await writeSystemFiles({ draft, etc, earlier, ownsUsr });
  await Promise.all([copyPackageRecords(root, ownsUsr), buildUsr(draft, ownsUsr)]);
  if (!existsSync(DPKG_STATUS)) await copyEtcWithoutDpkg(root);
  await addHostFiles(draft, hostFiles);

  const owner = (uid: number, gid = uid) => `${outerId(ids, uid)}:${outerId(ids, gid)}`;
  const users = [`root${WORKSPACE}`, `root${DEFAULT_USER.home}`, 'usr/local'];
  const makeSudoSetuid: Step[] = [
    ['run', 'chown', '-hR', owner(0), 'usr/local/bin/sudo', 'usr/local/libexec/sudo'],
    ['run', 'chmod', '4755', 'usr/local/bin/sudo'],
  ];
  await enter([
    ['chdir', draft],
    ['run', 'chown', '-hR', owner(0), 'root', 'usr', 'mask'],
    ['run', 'chown', '-hR', owner(DEFAULT_USER.uid), ...users],
    ...owned.map(({ path, uid, gid }): Step => ['run', 'chown', '-h', owner(uid, gid), `root${path}`]),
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

/** It takes hundreds of blocking calls, and the server may be serving, so it has a thread. */
async function writeSystemFiles(workerData: SystemFiles): Promise<Owned> {
  const [owned] = await once(new Worker(shipped('system-files.js'), { workerData }), 'message');
  return owned;
}

async function copyPackageRecords(root: string, ownsUsr: boolean): Promise<void> {
  // dpkg's `statoverride` names accounts that only the host has.
  const records = ['status', 'diversions', 'info', 'alternatives', 'triggers', 'updates'];
  await copyPublic(
    '/',
    root,
    (ownsUsr ? records : ['status']).map((name) => `var/lib/dpkg/${name}`),
  );
}

/** Without dpkg, nothing says which files are as they were shipped. These hold no accounts, addresses or credentials. */
async function copyEtcWithoutDpkg(root: string): Promise<void> {
  const usual = /^(alternatives|ld\.so\.conf.*|os-release|services|protocols|terminfo|fonts|inputrc|login\.defs)$/;
  const names = (await readdir('/etc')).filter((name) => usual.test(name));
  await copyPublic('/etc', join(root, 'etc'), [...names, 'ssl/openssl.cnf']);
}

async function buildUsr(draft: string, ownsUsr: boolean): Promise<void> {
  const local = join(draft, 'usr/local');
  for (const name of HIDDEN_IN_USR) {
    // In an overlay, a file hides every folder of its name in the layers below.
    await put(join(draft, 'mask', name), '');
    await mkdir(join(draft, 'usr', name), { recursive: true });
  }
  for (const name of LOCAL_FOLDERS) await mkdir(join(local, name), { recursive: true });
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
