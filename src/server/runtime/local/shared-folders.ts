import { stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { ignore } from '../../../api/errors.js';
import { DEFAULT_USER } from '../../../protocol/paths.js';
import type { SharedFolder } from '../driver.js';
import type { Step } from './enter.js';
import { ID_COUNT, type IdMap } from './id-map.js';
import { pinStep, viewOf } from './pins.js';
import { bindMount, type Mount } from './spec.js';

const OPEN_TO_OTHERS = 0o011;

/** Shows the folder's owner as the box's user. The box's other ids stay as they are, or their writes would fail. */
function mapOwner(owner: number, first: number): string {
  const [user, next] = [first + DEFAULT_USER.uid, first + DEFAULT_USER.uid + 1];
  const others = [`${first} ${first} ${DEFAULT_USER.uid}`, `${next} ${next} ${first + ID_COUNT - next}`];
  return [`${owner} ${user} 1`, ...(owner >= first && owner < first + ID_COUNT ? [] : others)].join('\n');
}

/** Under an ordinary user no map is needed, since that user is the box's. */
export async function planFolders(
  folders: SharedFolder[],
  stage: string,
  ids: IdMap,
): Promise<{ steps: Step[]; mounts: Mount[] }> {
  const steps: Step[] = [];
  const mounts: Mount[] = [];
  for (const [index, folder] of folders.entries()) {
    const owner = ids.operator ? undefined : await stat(folder.path).catch(ignore('ENOENT', 'ENOTDIR'));
    const maps = owner ? [mapOwner(owner.uid, ids.firstUid), mapOwner(owner.gid, ids.firstGid)] : [];
    function share(staged: string, inBox: string, readOnly?: boolean): void {
      steps.push(['folder', staged], ['share', folder.path, staged, readOnly ? 1 : 0, ...maps]);
      mounts.push(bindMount(staged, inBox));
    }

    // The disk's guard knows by this name which folders the box can fill.
    const staged = `${stage}/${folder.readOnly ? 'shown' : 'shared'}-${index}`;
    share(staged, folder.path, folder.readOnly);
    // The view is there even with no pin yet, since a clone adds pins to a box that runs.
    if (folder.pins) share(`${staged}-view`, viewOf(folder), true);
    if (folder.pins?.length) steps.push(pinStep(folder, [staged, `${staged}-view`]));
  }
  return { steps, mounts };
}

async function isClosed(folder: string): Promise<boolean> {
  const { mode = OPEN_TO_OTHERS, uid } = (await stat(folder).catch(ignore('ENOENT', 'ENOTDIR'))) ?? {};
  if ((mode & OPEN_TO_OTHERS) === 0 && uid === process.getuid?.()) return true;
  return folder !== '/' && isClosed(dirname(folder));
}

/** Whether another user of the host could reach what a box writes, and so run a setuid file that it left. */
export async function areExposed(folders: SharedFolder[]): Promise<boolean> {
  const closed = await Promise.all(folders.map(({ under, readOnly }) => readOnly || isClosed(under)));
  return closed.includes(false);
}
