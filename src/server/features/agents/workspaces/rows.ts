import type { Workspace, WorkspaceSettings } from '../../../../api/workspaces.js';
import type { Caller } from '../../../platform/calls.js';
import type { Core } from '../../../platform/core.js';
import type { BoxRow, Database } from '../../../platform/database/schema.js';
import type { WorkspaceRow } from '../../../platform/database/terminal-tables.js';
import { newId } from '../../../platform/util/ids.js';
import { requireGrants } from '../../../resources/auth/grants.js';
import type { Variables } from '../../../resources/vault/variables.js';
import { findLiveBox, settingsOf } from '../../../sandbox/boxes/rows.js';
import { withOwnSecrets } from './context.js';
import type { Place, WorkspacePlace } from './places.js';

export async function readRow(
  db: Database,
  { org_id, root: path }: Pick<Place, 'org_id' | 'root'>,
): Promise<WorkspaceRow> {
  const stored = db.selectFrom('workspaces').selectAll().where('org_id', '=', org_id).where('path', '=', path);
  const blank = { org_id, path, settings: '{}', secrets: '[]', box_id: null, inode: null, cron_mark: null };
  return (await stored.executeTakeFirst()) ?? { ...blank, id: newId('workspace') };
}

export async function writeRow(db: Database, row: WorkspaceRow, changes: Partial<WorkspaceRow>): Promise<void> {
  await db
    .insertInto('workspaces')
    .values({ ...row, ...changes })
    .onConflict((conflict) => conflict.columns(['org_id', 'path']).doUpdateSet(changes))
    .execute();
}

/** A workspace's settings as they are stored, with the variables' values encrypted. */
export type Asked = Omit<WorkspaceSettings, 'env'> & { env?: Variables };

export function askedOf({ settings }: WorkspaceRow): Asked {
  return JSON.parse(settings);
}

export function ownSecretsOf({ secrets }: WorkspaceRow): string[] {
  return JSON.parse(secrets);
}

export async function boxOf(db: Database, { box_id }: WorkspaceRow): Promise<BoxRow | undefined> {
  return box_id ? findLiveBox(db, box_id) : undefined;
}

/** False for a helper box, though that has a workspace's folder too. */
export async function isWorkspaceBox(db: Database, box: BoxRow): Promise<boolean> {
  if (!settingsOf(box).folders) return false;
  return (await db.selectFrom('workspaces').select('id').where('box_id', '=', box.id).executeTakeFirst()) !== undefined;
}

export async function presentWorkspace(db: Database, place: WorkspacePlace): Promise<Workspace> {
  const row = await readRow(db, place);
  const { image = null, environment = null, allow = [], env = {} } = askedOf(row);
  const box = await boxOf(db, row);
  return {
    ...{ name: place.name, path: place.root, image, environment, allow },
    secrets: ownSecretsOf(row),
    env_names: Object.keys(env),
    box_id: box?.id ?? null,
    box_state: box?.state ?? null,
  };
}

/** What is written in a workspace may be run there, so whoever writes must be allowed the hosts that it may reach. */
export async function requireWriter(core: Core, caller: Caller, place: Place): Promise<void> {
  if (!caller.allow) return;
  const row = await readRow(core.db, place);
  const box = await boxOf(core.db, row);
  const reach = box ? settingsOf(box) : { allow: askedOf(row).allow ?? [], secrets: ownSecretsOf(row) };
  await requireGrants(core, withOwnSecrets(caller), reach);
}
