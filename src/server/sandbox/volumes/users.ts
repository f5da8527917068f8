import { basename } from 'node:path';
import type { Volume, VolumeMount } from '../../../api/volumes.js';
import { mapPaced } from '../../../protocol/pace.js';
import type { Database } from '../../platform/database/schema.js';
import type { VolumeRow } from '../../platform/database/volume-tables.js';
import { labelOf, settingsOf } from '../boxes/rows.js';
import { boxesWithVolumes } from '../boxes/volumes.js';

export type Users = Pick<Volume, 'boxes' | 'workspaces' | 'skills'>;

interface User {
  label: string;
  /** The names or ids of the volumes that it mounts. */
  refs: string[];
}

function refsIn(json: string): string[] {
  const { volumes = [] }: { volumes?: VolumeMount[] } = JSON.parse(json);
  return volumes.map(({ name }) => name);
}

/** Returns the function that tells what mounts a volume of the org, or will at its next start. */
export async function findUsers(db: Database, org_id: string): Promise<(volume: VolumeRow) => Users> {
  const boxes = await boxesWithVolumes(db, org_id);
  const workspaces = await db
    .selectFrom('workspaces')
    .select(['path', 'settings'])
    .where('org_id', '=', org_id)
    .execute();
  const revisions = db.selectFrom('skill_revisions').select(['slug', 'definition']).where('org_id', '=', org_id);
  const skills = await revisions.where('latest', '=', 1).where('definition', 'like', '%"volumes":[%').execute();

  // A page has up to 1,000 volumes, so each user's settings are parsed only once.
  const mounting = {
    boxes: await mapPaced(boxes, (box) => {
      const { volumes = [], servesVolume } = settingsOf(box);
      return { label: labelOf(box), refs: servesVolume ? [] : volumes.map(({ id }) => id) };
    }),
    workspaces: await mapPaced(workspaces, ({ path, settings }) => ({ label: basename(path), refs: refsIn(settings) })),
    skills: await mapPaced(skills, ({ slug, definition }) => ({ label: slug, refs: refsIn(definition) })),
  };

  return ({ id, name }) => {
    const among = (users: User[]) =>
      users.filter(({ refs }) => refs.includes(id) || refs.includes(name)).map(({ label }) => label);
    return { boxes: among(mounting.boxes), workspaces: among(mounting.workspaces), skills: among(mounting.skills) };
  };
}
