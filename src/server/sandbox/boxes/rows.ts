import type { Box } from '../../../api/boxes.js';
import { SandpenError } from '../../../api/errors.js';
import { timeOf } from '../../platform/core.js';
import type { BoxRow, Database } from '../../platform/database/schema.js';
import { type Template, warningsOf } from '../../resources/environments/index.js';
import type { SealedHeaders } from '../../resources/vault/headers.js';
import type { Driver, Limits, SharedFolder } from '../../runtime/driver.js';

/** What the `settings` column holds. */
export interface StoredSettings extends Template, Limits {
  environment: { name: string; version: number } | null;
  disk: number | null;
  stopAfterMs: number | null;
  labels?: Record<string, string>;
  publicPorts?: boolean;
  deny?: string[];
  headers?: SealedHeaders[];
  folders?: SharedFolder[];
}

export function settingsOf(box: BoxRow): StoredSettings {
  return JSON.parse(box.settings);
}

export function labelOf(box: BoxRow): string {
  return box.name ?? box.id;
}

/** Finds deleted boxes too. */
export function readBox(db: Database, id: string): Promise<BoxRow> {
  return db.selectFrom('boxes').selectAll().where('id', '=', id).executeTakeFirstOrThrow();
}

export function liveBoxes(db: Database) {
  return db.selectFrom('boxes').selectAll().where('deleted_at', 'is', null);
}

export async function findBox(db: Database, org_id: string, ref: string): Promise<BoxRow> {
  const named = (column: 'id' | 'name') =>
    liveBoxes(db).where('org_id', '=', org_id).where(column, '=', ref).executeTakeFirst();
  const box = (await named('id')) ?? (await named('name'));
  if (box) return box;
  throw new SandpenError('not_found', `There is no box ${JSON.stringify(ref)}.`, 'See the boxes: sandpen box list');
}

/** The error for a box that was needed running, and is not. */
export function notRunning(box: BoxRow): SandpenError {
  const label = labelOf(box);
  if (box.deleted_at !== null) {
    return new SandpenError('not_found', `The box ${label} was deleted.`, 'Make a new one: sandpen box create');
  }
  if (box.state === 'failed') {
    const hint = `Its files are kept. Start it again: sandpen box wake ${label}`;
    return new SandpenError('wrong_state', `The box ${label} has failed. ${box.error}`, hint);
  }
  const message = [`The box ${label} is ${box.state}.`, box.error].filter(Boolean).join(' ');
  return new SandpenError('wrong_state', message, `Wake it: sandpen box wake ${label}`);
}

export function presentBox(
  box: BoxRow,
  { capabilities: { enforced, lastingPaths }, host }: Driver,
  sourceHash: string,
): Box {
  const settings = settingsOf(box);
  const { image, environment, memory, cpus, disk, env, allow, secrets, stopAfterMs } = settings;
  return {
    id: box.id,
    name: box.name,
    state: box.state,
    error: box.error,
    image,
    memory,
    cpus,
    disk,
    environment: environment && `${environment.name}@${environment.version}`,
    bundle: box.bundle,
    bundle_behind: box.bundle !== null && box.bundle !== sourceHash,
    warnings: warningsOf(settings, host.versions),
    stop_after: (stopAfterMs ?? 0) / 1000,
    delete_at: timeOf(box.delete_at),
    deadline:
      box.deadline_at === null ? null : { at: timeOf(box.deadline_at), action: box.deadline_action ?? 'delete' },
    labels: settings.labels ?? {},
    public_ports: settings.publicPorts ?? false,
    idle_timeout: (box.idle_timeout_ms ?? 0) / 1000,
    env_names: Object.keys(env).sort(),
    allow,
    deny: settings.deny ?? [],
    header_names: Object.fromEntries((settings.headers ?? []).map(({ host, names }) => [host, names])),
    secrets,
    folders: settings.folders?.map(({ path }) => path) ?? [],
    throwaway: box.expires_at !== null,
    enforced,
    lasting_paths: lastingPaths,
    created_at: timeOf(box.created_at),
    active_at: timeOf(box.active_at),
  };
}
