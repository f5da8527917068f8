import { SandpenError } from '../../../api/errors.js';
import type { VolumeMount } from '../../../api/volumes.js';
import type { BoxRow, Database } from '../../platform/database/schema.js';
import type { VolumeRow } from '../../platform/database/volume-tables.js';
import type { Driver } from '../../runtime/driver.js';
import { isUnbounded, type MountedVolume } from '../../runtime/volumes.js';
import { labelOf, liveBoxes, type StoredSettings, settingsOf } from './rows.js';

export async function findVolume(db: Database, org_id: string, ref: string): Promise<VolumeRow> {
  const found = await db
    .selectFrom('volumes')
    .selectAll()
    .where('org_id', '=', org_id)
    .where((row) => row.or([row('id', '=', ref), row('name', '=', ref)]))
    .executeTakeFirst();
  if (found) return found;
  const hint = 'See the volumes (sandpen volume list), or make it: sandpen volume create NAME';
  throw new SandpenError('not_found', `There is no volume ${JSON.stringify(ref)}.`, hint);
}

/** What a new box stores of its volumes. */
export async function resolveVolumes(
  db: Database,
  org_id: string,
  asked: VolumeMount[] = [],
): Promise<MountedVolume[] | undefined> {
  const volumes: MountedVolume[] = [];
  for (const { name: ref, path, read_only = false } of asked) {
    const { id, name, size, shareable } = await findVolume(db, org_id, ref);
    volumes.push({ id, name, path, read_only, size, shareable: shareable === 1 });
  }
  return volumes.length > 0 ? volumes : undefined;
}

/** The org's boxes that have any volume, in any state. */
export function boxesWithVolumes(db: Database, org_id: string): Promise<BoxRow[]> {
  return liveBoxes(db).where('org_id', '=', org_id).where('settings', 'like', '%"volumes":[%').orderBy('id').execute();
}

export function mountsOf(box: BoxRow, volume_id: string): MountedVolume[] {
  return settingsOf(box).volumes?.filter(({ id }) => id === volume_id) ?? [];
}

/** Those of the boxes that mount a volume, less the helper boxes that only serve its files. */
function usersOf(boxes: BoxRow[], volume_id: string): BoxRow[] {
  return boxes.filter((box) => mountsOf(box, volume_id).length > 0 && !settingsOf(box).servesVolume);
}

/** Call it with the org's row locked, as a delete of a volume has it, in the transaction that gives a box its volumes. */
export async function requireMountable(trx: Database, box: Pick<BoxRow, 'id' | 'org_id' | 'settings'>): Promise<void> {
  const { volumes = [], servesVolume } = settingsOf(box);
  for (const { id, name, shareable } of volumes) {
    await findVolume(trx, box.org_id, id);
    if (shareable || servesVolume) continue;
    const other = usersOf(await boxesWithVolumes(trx, box.org_id), id).find((each) => each.id !== box.id);
    if (!other) continue;
    const message = `The box ${labelOf(other)} has the volume ${name}, and this cluster's StorageClass cannot share it.`;
    const hint =
      "Delete that box. The operator can let new volumes be shared, with the chart's boxes.sharedStorageClass.";
    throw new SandpenError('wrong_state', message, hint);
  }
}

/** An instance with a limited disk may allocate without bound, which is safe only while it can write nowhere else. */
export function canAttachVolumes({ disks }: Driver, { volumes = [], disk }: StoredSettings): boolean {
  return volumes.length === 0 || (disks.volumes?.attach !== undefined && !(disk && volumes.some(isUnbounded)));
}

/** For the reply to a checkpoint, a rollback or a promote. */
export function warningsAboutVolumes(box: BoxRow, what: string): string[] {
  const { volumes = [] } = settingsOf(box);
  return volumes.map(({ name, path }) => `${what} leaves out the volume ${name}, at ${path}.`);
}

/** The name of the volume whose files a helper box serves, for its `box.create` event. */
export function servedBy(box: BoxRow): string | undefined {
  const { servesVolume, volumes } = settingsOf(box);
  return servesVolume ? volumes?.[0]?.name : undefined;
}
