/** @module-tag slow */
import { chmodSync, chownSync, cpSync, existsSync, mkdirSync, readdirSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { librariesOf } from '../src/server/platform/util/libraries.js';
import { CLI, freshInstallation } from './support/server.js';

// The canaries are in a /usr that only the server's mount namespace has.

/**
 * An overlay cannot be idmapped, so a root server gets a small /usr of real files. The host's folders are mounted over
 * that, where the server sees them and boxes do not.
 */
const SMALL_USR = `set -e; usr=$1; shift
for path in /usr/*/; do mkdir -p "$usr/\${path#/usr/}"; mount --rbind "$path" "$usr/\${path#/usr/}"; done
mount --rbind "$usr" /usr; exec "$@"`;
const OVERLAID_USR = `set -e; usr=$1; shift
mkdir -p "$usr.work"; mount -t overlay -o "lowerdir=/usr,upperdir=$usr,workdir=$usr.work" overlay /usr; exec "$@"`;

async function copyPrograms(usr: string, names: string[]) {
  for (const program of names.map((name) => `/usr/bin/${name}`)) {
    for (const path of [program, ...(await librariesOf(program)).values()]) {
      cpSync(path, join(usr, path.replace(/^\/usr/, '')), { dereference: true });
    }
  }
}

test.for(['root', 'an ordinary user'])(
  "under %s, a box reads only what any user may of the host's /usr",
  async (runBy, { skip }) => {
    skip(process.getuid?.() !== 0, 'only root can give a server a /usr of its own');
    const place = freshInstallation();
    const usr = join(place.folder, 'usr');
    mkdirSync(usr);
    if (runBy === 'root') await copyPrograms(usr, ['bash', 'cat', 'chmod', 'ln', 'mv']);
    else place.runAsOrdinaryUser();
    const script = runBy === 'root' ? SMALL_USR : OVERLAID_USR;
    place.serverCli = ['unshare', '--mount', 'sh', '-c', script, 'sh', usr, ...(place.serverCli ?? CLI)];

    const owner = statSync(existsSync(place.home) ? place.home : place.folder);
    // Once the server runs, its /usr is changed from within its namespace.
    const pathOf = (name: string) => join(place.pid ? `/proc/${place.pid}/root/usr` : usr, 'canaries', name);
    function put(name: string, mode: number, uid = owner.uid) {
      mkdirSync(dirname(pathOf(name)), { recursive: true });
      writeFileSync(pathOf(name), `${name}\n`, { mode });
      chownSync(pathOf(name), uid, owner.gid);
    }
    put('public', 0o644);
    put('owner-only', 0o600);
    put('group-only', 0o640, 0);
    put('of-uid-1000', 0o600, 1000);
    put('of-nobody', 0o600, 65_534);
    put('closed/inside', 0o644);
    chownSync(pathOf('closed'), owner.uid, owner.gid);
    chmodSync(pathOf('closed'), 0o700);
    put('closed-later', 0o644);

    await place.start(['--pool-size', '0']);
    const box = await place.client.boxes.create();
    const run = async (user: string, commands: string) =>
      (await box.exec(`cd /usr/canaries; ${commands}`, { user })).stdout;
    const readAll = 'cat public owner-only group-only of-uid-1000 of-nobody closed/inside closed-later made-later';
    expect(await run('root', 'cat closed-later')).toBe('closed-later\n');
    chmodSync(pathOf('closed-later'), 0o600);
    put('made-later', 0o600);
    for (const user of ['user', 'root']) expect(await run(user, readAll)).toBe('public\n');
    expect(await run('root', 'echo closed/*')).toBe('closed/*\n');

    // Each of these would copy the file into the box's own layer.
    const copyUp =
      'chmod 644 owner-only; chmod 755 closed; ln group-only linked; mv of-nobody moved; echo >>made-later';
    expect(await run('root', `${copyUp}; ${readAll} linked moved`)).toBe('public\n');
    if (runBy !== 'root') return;
    expect(await run('root', 'echo more >>public; echo new >new; cat public new')).toBe('public\nmore\nnew\n');
    expect(readdirSync(pathOf('.'))).not.toContain('new');
  },
);
