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

const tableOf = (text: string): string[][] => text.split('\n').map((line) => line.split(':'));

/** Most commands run as the user of the one before, and parsing costs more than reading. */
let last: { nameOrId: string; passwd: string; group: string; user: User } | undefined;

/** The names in /etc/passwd or /etc/group. Of several for one id, the first counts. */
export function namesById(table: string): Map<number, string> {
  const rows = tableOf(readOrEmpty(table)).filter(([, , id]) => id);
  return new Map(rows.reverse().map(([name = '', , id]) => [Number(id), name]));
}

/** `user`, `root` and plain uids work even where /etc/passwd lacks them. */
export function findUser(nameOrId: string): User {
  const passwd = readOrEmpty('/etc/passwd');
  const group = readOrEmpty('/etc/group');
  if (last?.nameOrId !== nameOrId || last.passwd !== passwd || last.group !== group)
    last = { nameOrId, passwd, group, user: userIn(passwd, group, nameOrId) };
  return last.user;
}

function userIn(passwd: string, group: string, nameOrId: string): User {
  const accounts = [
    ...tableOf(passwd),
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
  const otherGroups = tableOf(group)
    .filter(([, , id, members = '']) => isId(id) && members.split(',').includes(name))
    .map(([, , id = '']) => id);
  return { name, uid: Number(uid), gid: Number(gid), home: home || '/', shell: shell || '/bin/sh', otherGroups };
}
