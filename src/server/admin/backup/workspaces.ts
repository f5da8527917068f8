import { lstat, readdir, realpath } from 'node:fs/promises';
import { join } from 'node:path';
import { sql } from 'kysely';
import type { Summary } from '../../../api/backup.js';
import { hasCode, ignore, messageOf } from '../../../api/errors.js';
import type { Home } from '../../../api/home.js';
import type { AddPart } from '../../../protocol/parts.js';
import { isInside, type Places } from '../../features/agents/workspaces/places.js';
import type { Database } from '../../platform/database/schema.js';
import type { Archive } from '../../runtime/archive.js';

/** Where the original kept the default org's workspaces, and the other orgs'. Its records hold these paths. */
export interface Origins {
  repo: string;
  orgs: string;
  /** The repo lay in the data folder, and is the part `folders/workspaces`. */
  hasRepo: boolean;
  /** The path of each part `outside/INDEX`. Absent in 0.1.0, which held nothing from outside the data folder. */
  outside?: string[];
}

interface Parts {
  home: Home;
  places: Places;
  defaultOrg: string;
  archive: Archive;
  /** The backup's own database. */
  copy: Database;
  add: AddPart;
}

/** What the workspaces repo tracks in its top folder, and its history. */
const REPO_FILES = /^\.git(ignore)?$|\.md$/;

/** The workspaces and their repo, but not a project that only happens to lie beside them. */
async function listRepo(repo: string, { places, defaultOrg }: Parts): Promise<string[]> {
  const names = (await readdir(repo).catch(ignore('ENOENT'))) ?? [];
  const workspaces = await places.list(defaultOrg);
  return [
    ...names.filter((name) => REPO_FILES.test(name)).map((name) => join(repo, name)),
    ...workspaces.map(({ root }) => root),
  ];
}

/** Every folder that a box was given: those under --host-paths, and those of an earlier --workspaces-dir. */
async function listRecorded(copy: Database, leftOut: Summary['left_out']): Promise<string[]> {
  const paths: string[] = [];
  for (const { path } of await copy.selectFrom('workspaces').select('path').orderBy('path').execute()) {
    try {
      // No box starts on a path that has become a link, which could lead anywhere.
      if ((await realpath(path)) === path) paths.push(path);
    } catch (error) {
      if (!hasCode(error, 'ENOENT', 'ENOTDIR', 'ELOOP')) leftOut.push({ id: path, error: messageOf(error) });
    }
  }
  return paths;
}

/** Returns the workspaces that could not be read in full. */
export async function addWorkspaces(parts: Parts): Promise<Summary['left_out']> {
  const { home, places, defaultOrg, archive, copy, add } = parts;
  const data = await realpath(home.data);
  const repo = await places.repoOf(defaultOrg);
  const orgs = join(data, 'orgs');
  const hasRepo = repo !== data && isInside(repo, data);
  const inside = { 'folders/orgs': orgs, ...(hasRepo && { 'folders/workspaces': repo }) };

  const leftOut: Summary['left_out'] = [];
  const inRepo = hasRepo ? [] : await listRepo(repo, parts);
  const found = [...new Set([...inRepo, ...(await listRecorded(copy, leftOut))])];
  const all = [...Object.values(inside), ...found];
  const outside = found.filter((path) => !all.some((other) => path.startsWith(`${other}/`)));
  await add('origins', JSON.stringify({ repo, orgs, hasRepo, outside } satisfies Origins));

  const named = { ...inside, ...Object.fromEntries(outside.map((path, index) => [`outside/${index}`, path])) };
  for (const [name, path] of Object.entries(named)) {
    if (!(await lstat(path).catch(ignore('ENOENT')))) continue;
    // The operator may have made `orgs` a link. Any other path was recorded with its links resolved.
    const error = await archive.packPath(path === orgs ? await realpath(path) : path, (tree) => add(name, tree));
    if (error) leftOut.push({ id: path, error });
  }
  return leftOut;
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
