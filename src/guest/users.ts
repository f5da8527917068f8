import { SandpenError } from '../api/errors.js';
import { DEFAULT_USER } from '../protocol/paths.js';
import { readOrEmpty } from './attempt.js';

export interface User {
  name: string;
  uid: number;
  gid: number;
  home: string;
  shell: string;
  otherGroups: string[];
}

const MAX_ID = 65_535;

function readTable(path: string): string[][] {
  const lines = readOrEmpty(path).split('\n');
  return lines.map((line) => line.split(':'));
}

/** The names in /etc/passwd or /etc/group. Of several for one id, the first counts. */
export function namesById(table: string): Map<number, string> {
  const rows = readTable(table).filter(([, , id]) => id);
  return new Map(rows.reverse().map(([name = '', , id]) => [Number(id), name]));
}

/** `user`, `root` and plain uids work even where /etc/passwd lacks them. */
export function findUser(nameOrId: string): User {
  const accounts = [
    ...readTable('/etc/passwd'),
    [DEFAULT_USER.name, 'x', `${DEFAULT_USER.uid}`, `${DEFAULT_USER.gid}`, '', DEFAULT_USER.home],
    ['root', 'x', '0', '0', '', '/root'],
    [nameOrId, 'x', nameOrId, nameOrId],
  ];
  const isId = (text = '') => /^\d+$/.test(text) && Number(text) <= MAX_ID;
  const account = accounts.find(
    ([name, , uid, gid]) => (name === nameOrId || uid === nameOrId) && isId(uid) && isId(gid),
  );
  if (!account) {
    const hint = 'Use `user` or `root`, or add the account first: sudo useradd -m NAME';
    throw new SandpenError('invalid_request', `The box has no user ${JSON.stringify(nameOrId)}.`, hint);
  }
  const [name = nameOrId, , uid, gid, , home, shell] = account;
  const otherGroups = readTable('/etc/group')
    .filter(([, , id, members = '']) => isId(id) && members.split(',').includes(name))
    .map(([, , id = '']) => id);
  return { name, uid: Number(uid), gid: Number(gid), home: home || '/', shell: shell || '/bin/sh', otherGroups };
}
