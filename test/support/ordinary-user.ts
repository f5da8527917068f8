import { chmodSync, chownSync, mkdirSync, readFileSync, realpathSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

const ORDINARY_UID = 54_321;

const SCRIPT = `set -e; stage=$1 checkout=$2 node=$3; shift 3
for name in passwd subuid subgid; do mount --bind "$stage/$name" "/etc/$name"; done
mount --bind "$checkout" "$stage/checkout"
mount --bind "$node" "$stage/node"
cd "$stage"
exec setpriv --reuid=${ORDINARY_UID} --regid=${ORDINARY_UID} --clear-groups "$@"`;

/**
 * Lets root run the CLI as an ordinary user who has subordinate ids. The account exists only in that process's mount
 * namespace, so the host gets no new user. The checkout and Node are mounted where that user can reach them.
 */
export function asOrdinaryUser(folder: string, home: string, checkout: string, hasRanges = true) {
  const stage = join(folder, 'stage');
  for (const path of [join(stage, 'checkout'), join(stage, 'node'), home]) mkdirSync(path, { recursive: true });
  chmodSync(folder, 0o755);
  chownSync(home, ORDINARY_UID, ORDINARY_UID);
  const account = `tester:x:${ORDINARY_UID}:${ORDINARY_UID}::${home}:/bin/sh\n`;
  writeFileSync(join(stage, 'passwd'), `${readFileSync('/etc/passwd')}${account}`);
  for (const name of ['subuid', 'subgid'])
    writeFileSync(join(stage, name), hasRanges ? 'tester:900000000:65536\n' : '');

  const node = realpathSync(process.execPath);
  const reachable = node.startsWith('/usr/') ? node : join(stage, 'node/bin/node');
  const enter = ['unshare', '--mount', 'sh', '-c', SCRIPT, 'sh', stage, checkout, dirname(dirname(node))];
  return [...enter, reachable, join(stage, 'checkout/dist/cli.cjs')];
}
