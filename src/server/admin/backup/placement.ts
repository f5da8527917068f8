import { constants } from 'node:fs';
import { access, lstat, mkdir, realpath } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { sql } from 'kysely';
import type { Restored } from '../../../api/backup.js';
import { SandpenError } from '../../../api/errors.js';
import type { Home } from '../../../api/home.js';
import type { Settings } from '../../../api/settings.js';
import { resolved } from '../../features/agents/workspaces/places.js';
import type { Database } from '../../platform/database/schema.js';
import { sha256 } from '../../platform/util/ids.js';
import type { PackedTree, Unpacker } from '../../runtime/driver.js';
import type { Origins } from './contents.js';

/** In the data folder: the workspaces that could not go back where they were. */
export const RECOVERED = 'recovered';

const exists = async (path: string) => (await lstat(path).catch(() => undefined)) !== undefined;

/** Whether this user can make entries in it, once it has been made. A link on the way could lead anywhere. */
async function isWritable(folder: string): Promise<boolean> {
  if (!(await exists(folder))) return isWritable(dirname(folder));
  try {
    await access(`${folder}/`, constants.W_OK | constants.X_OK);
    return (await realpath(folder)) === folder;
  } catch {
    return false;
  }
}

async function chooseRepo(home: Home, chosen: string | undefined, { repo, hasRepo, outside }: Origins) {
  if (hasRepo && chosen) {
    const message = 'A restore writes the workspaces into the data folder, and --workspaces-dir would hide them.';
    throw new SandpenError('invalid_request', message, 'Unset it.');
  }
  if (hasRepo) return join(await realpath(home.data), 'workspaces');
  if (chosen) return resolved(chosen);
  // Another host may have no such home folder, and another user may not write there.
  const staysPut = !outside || ((await exists(dirname(repo))) && (await isWritable(repo)));
  return staysPut ? repo : resolved(home.workspaces);
}

export type Placement = Awaited<ReturnType<typeof planPlacement>>;

/**
 * Puts back the workspaces that lay outside the data folder. Each is drafted beside its place, and gets its name only
 * once the whole backup has been read, and only if nothing has that name.
 */
export async function planPlacement(home: Home, settings: Settings, unpacker: Unpacker, origins: Origins) {
  const data = await realpath(home.data);
  const chosen = settings['workspaces-dir'];
  const repo = await chooseRepo(home, chosen, origins);
  const relocations = [
    { from: origins.repo, to: repo },
    { from: origins.orgs, to: join(data, 'orgs') },
  ];
  const drafts = new Map<string, string>();
  const kept: string[] = [];
  const moved = origins.hasRepo || chosen || repo === origins.repo ? [] : [{ from: origins.repo, to: repo }];

  async function placeFor(from: string): Promise<string> {
    if (dirname(from) === origins.repo) {
      await mkdir(repo, { recursive: true, mode: 0o700 });
      return join(repo, basename(from));
    }
    if ((await exists(from)) || (await isWritable(dirname(from)))) return from;
    await mkdir(join(data, RECOVERED), { recursive: true, mode: 0o700 });
    const to = join(data, RECOVERED, from);
    moved.push({ from, to });
    return to;
  }

  return {
    /** Where the default org's workspaces will be. */
    repo,
    /** The paths that change, for the records. */
    relocations,

    async draft(index: number, tree: PackedTree) {
      const from = origins.outside?.[index];
      if (!from) throw new SandpenError('invalid_request', 'The backup holds a workspace that it does not list.');
      const path = await placeFor(from);
      if (await exists(path)) {
        kept.push(path);
        return;
      }
      // The name is fixed, so that the next restore removes the draft of one that was killed.
      const draft = join(dirname(path), `.sandpen-restore-${sha256(path).slice(0, 16)}`);
      await mkdir(dirname(path), { recursive: true });
      await unpacker.erase([draft]);
      drafts.set(draft, path);
      await unpacker.unpackPath(draft, tree);
    },

    async commit(): Promise<Pick<Restored, 'kept' | 'moved'>> {
      for (const [draft, path] of drafts) if (!(await unpacker.publish(draft, path))) kept.push(path);
      return { kept, moved };
    },

    discard: () => unpacker.erase([...drafts.keys()]),
  };
}

/** Rewrites the paths that records hold, of all that lay under one folder. */
export async function relocate(db: Database, from: string, to: string): Promise<void> {
  for (const [table, name] of Object.entries({ workspaces: 'path', terminals: 'workdir' })) {
    const column = sql.ref(name);
    const rest = sql`length(${from}) + 1`;
    await sql`update ${sql.table(table)} set ${column} = ${to} || substr(${column}, ${rest})
      where substr(${column}, 1, ${rest}) = ${`${from}/`}`.execute(db);
  }
  for (const [table, name] of Object.entries({ boxes: 'settings', terminals: 'launch' })) {
    for (const end of ['/', '"']) {
      const [before, after] = [from, to].map((path) => `${JSON.stringify(path).slice(0, -1)}${end}`);
      await sql`update ${sql.table(table)} set ${sql.ref(name)} = replace(${sql.ref(name)}, ${before}, ${after})`.execute(
        db,
      );
    }
  }
}
