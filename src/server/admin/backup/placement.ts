import { constants } from 'node:fs';
import { access, lstat, mkdir, realpath } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import type { Restored } from '../../../api/backup.js';
import { ignore, SandpenError } from '../../../api/errors.js';
import type { Home } from '../../../api/home.js';
import type { Settings } from '../../../api/settings.js';
import { sha256 } from '../../platform/util/ids.js';
import type { PackedTree, Unpacker } from '../../runtime/archive.js';
import { RECOVERED } from './target.js';
import type { Origins } from './workspaces.js';

/**
 * Puts back the workspaces that lay outside the data folder. Each is drafted beside its place, and gets its name only
 * once the whole backup has been read, and only if nothing has that name.
 */
export interface Placement {
  /** Where the default org's workspaces will be. */
  repo: string;
  /** The paths that change, for the records. */
  relocations: Restored['moved'];
  draft(index: number, tree: PackedTree): Promise<void>;
  commit(): Promise<Pick<Restored, 'kept' | 'moved'>>;
  discard(): Promise<void>;
}

const exists = async (path: string) => (await lstat(path).catch(() => undefined)) !== undefined;

/** Resolves the links in the part of the path that exists. */
async function resolved(path: string): Promise<string> {
  return (await realpath(path).catch(ignore('ENOENT'))) ?? join(await resolved(dirname(path)), basename(path));
}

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

export async function planPlacement(
  home: Home,
  settings: Settings,
  unpacker: Unpacker,
  origins: Origins,
): Promise<Placement> {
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
    repo,
    relocations,

    async draft(index, tree) {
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

    async commit() {
      for (const [draft, path] of drafts) if (!(await unpacker.publish(draft, path))) kept.push(path);
      return { kept, moved };
    },

    discard: () => unpacker.erase([...drafts.keys()]),
  };
}
