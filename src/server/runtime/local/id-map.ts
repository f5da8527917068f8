import { userInfo } from 'node:os';
import { SandpenError } from '../../../api/errors.js';
import { readIfPresent } from '../../../api/home.js';
import { DEFAULT_USER } from '../../../protocol/paths.js';
import { writePrivately } from '../../platform/util/files.js';

export const ID_COUNT = 65_536;
/** Neither useradd nor systemd hands out ids from here. */
const FIRST_ID_UNDER_ROOT = 0x7000_0000;

/** The host ids that stand for the ids in every box. */
export interface IdMap {
  firstUid: number;
  firstGid: number;
  /** Set under an ordinary user, who is then each box's `user`. */
  operator: { uid: number; gid: number } | null;
}

export interface Range {
  first: number;
  count: number;
}

export function readRanges(file: string): (Range & { owner: string })[] {
  return (readIfPresent(file) ?? '').split('\n').flatMap((line) => {
    const [, owner = '', first, count] = /^([^:#]+):(\d+):(\d+)/.exec(line.trim()) ?? [];
    return first ? [{ owner, first: Number(first), count: Number(count) }] : [];
  });
}

export function findIdMap(): IdMap | undefined {
  const { uid, gid, username } = userInfo();
  if (uid === 0) return { firstUid: FIRST_ID_UNDER_ROOT, firstGid: FIRST_ID_UNDER_ROOT, operator: null };
  const [firstUid, firstGid] = ['/etc/subuid', '/etc/subgid'].map(
    (file) =>
      readRanges(file).find(({ owner, count }) => [username, `${uid}`].includes(owner) && count >= ID_COUNT)?.first,
  );
  return firstUid && firstGid ? { firstUid, firstGid, operator: { uid, gid } } : undefined;
}

/** The files on boxes' disks bear these ids, so they must never change. */
export function recordedIdMap(file: string): IdMap {
  const ids = findIdMap();
  if (!ids) throw new SandpenError('setup_failed', 'This user has no subordinate ids.', 'Run: sandpen setup');
  const recorded = readIfPresent(file);
  if (recorded === undefined) writePrivately(file, JSON.stringify(ids));
  else if (recorded !== JSON.stringify(ids)) {
    throw new SandpenError(
      'setup_failed',
      `The data folder was made with other ids: ${recorded}`,
      'Run the server as the user who made it, with the same lines in /etc/subuid and /etc/subgid.',
    );
  }
  return ids;
}

/** An ordinary user works in an outer namespace, as its 0, with the subordinate ids from 1 on. */
export function outerMap(own: number, first: number): string {
  return `0 ${own} 1 1 ${first} ${ID_COUNT}`;
}

/** Under root, the idmap that shows the host's /usr with the box's ids. */
export function usrMap(ids: IdMap): string {
  return `0 ${ids.firstUid} ${ID_COUNT}`;
}

/** What a box's id is called in the steps that `enter` runs. Uids and gids are alike. */
export function outerId(ids: IdMap, boxId: number): number {
  if (!ids.operator) return ids.firstUid + boxId;
  return boxId === DEFAULT_USER.uid ? 0 : boxId + 1;
}

export function boxMappings(ids: IdMap): { containerID: number; hostID: number; size: number }[] {
  const starts = ids.operator ? [0, DEFAULT_USER.uid, DEFAULT_USER.uid + 1] : [0];
  return starts.map((start, index) => ({
    containerID: start,
    hostID: outerId(ids, start),
    size: (starts[index + 1] ?? ID_COUNT) - start,
  }));
}
