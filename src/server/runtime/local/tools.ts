import { constants, existsSync, realpathSync, statSync } from 'node:fs';
import { cp, mkdir, readdir, readFile, rename, rm, stat, symlink, utimes } from 'node:fs/promises';
import { delimiter, dirname, isAbsolute, join, relative } from 'node:path';
import { ignore } from '../../../api/errors.js';
import { TOOLS_DIR } from '../../../protocol/paths.js';
import { singleflight } from '../../platform/util/async.js';
import { fsyncPath } from '../../platform/util/files.js';
import { sha256 } from '../../platform/util/ids.js';
import type { HostInfo } from '../driver.js';
import type { Enter } from './enter.js';
import { canAccess, publicPartsOf } from './public-files.js';

/** A box starts within this time of a program's loan, so one that started later cannot be running that copy. */
const START_AFTER_LOAN_MS = 3600_000;
/** So that a box which never stops does not keep every version. */
const LONGEST_LOAN_MS = 30 * 24 * 3600_000;

export async function findOnPath(program: string): Promise<string | undefined> {
  const folders = (process.env.PATH ?? '').split(delimiter).filter(isAbsolute);
  const paths = folders.map((folder) => join(folder, program));
  const found = paths.find((path) => canAccess(path, constants.X_OK) && statSync(path).isFile());
  return found && realpathSync(found);
}

/** Adds a package and all that it may load. npm puts those beside it or inside it, as it sees fit. */
async function gatherPackages(folder: string, top: string, found: Set<string>): Promise<void> {
  if (found.has(folder)) return;
  found.add(folder);
  const manifest = JSON.parse(await readFile(join(folder, 'package.json'), 'utf8'));
  const needs = { ...manifest.dependencies, ...manifest.optionalDependencies, ...manifest.peerDependencies };
  for (const name of Object.keys(needs)) {
    for (let from = folder; from.length >= top.length && from !== '/'; from = dirname(from)) {
      const candidate = join(from, 'node_modules', name);
      if (!existsSync(join(candidate, 'package.json'))) continue;
      await gatherPackages(candidate, top, found);
      break;
    }
  }
}

/** The paths that a program needs, and their common root. Neighbouring files are left out. */
async function partsOf(file: string): Promise<{ top: string; parts: string[] }> {
  const [, top, name] = /^(.*?)\/node_modules\/((?:.*\/node_modules\/)?(?:@[^/]+\/)?[^/]+)\//.exec(file) ?? [];
  const folder = `${top}/node_modules/${name}`;
  const found = new Set<string>();
  if (top === undefined || !existsSync(join(folder, 'package.json'))) return { top: dirname(file), parts: [file] };
  await gatherPackages(folder, top, found);
  const all = [...found];
  return { top: top || '/', parts: all.filter((part) => !all.some((other) => part.startsWith(`${other}/`))) };
}

async function nameOfCopy(program: string, file: string): Promise<string> {
  const { size, mtimeMs, ino } = await stat(file);
  return `${program}-${sha256(JSON.stringify([file, size, mtimeMs, ino])).slice(0, 16)}`;
}

/** Removes the copies of programs that have since changed or gone. A copy's time is when it was last lent. */
export async function pruneTools(toolsDir: string, oldestStart: number): Promise<void> {
  const now = Date.now();
  const before = Math.max(Math.min(oldestStart, now) - START_AFTER_LOAN_MS, now - LONGEST_LOAN_MS);
  for (const name of await readdir(toolsDir)) {
    const path = join(toolsDir, name);
    const program = name.replace(/-[^-]*$/, '');
    const file = await findOnPath(program);
    if (file && name === (await nameOfCopy(program, file))) continue;
    const lent = (await stat(path).catch(ignore('ENOENT')))?.mtimeMs ?? now;
    if (lent < before) await rm(path, { recursive: true, force: true });
  }
}

/** Every box has the folder mounted, read-only. A copy never changes, so an upgrade disturbs no running program. */
export function createTools(toolsDir: string, enter: Enter): HostInfo['lendProgram'] {
  const shared = singleflight<void>();

  async function copy(program: string, file: string, folder: string): Promise<void> {
    if (existsSync(folder)) return;
    const draft = `${folder}.new`;
    const { top, parts } = await partsOf(file);
    await rm(draft, { recursive: true, force: true });
    await mkdir(join(draft, 'bin'), { recursive: true });
    for (const part of parts) {
      await cp(part, join(draft, 'files', relative(top, part)), {
        recursive: true,
        verbatimSymlinks: true,
        mode: constants.COPYFILE_FICLONE,
        filter: publicPartsOf(file),
      });
    }
    await symlink(join('../files', relative(top, file)), join(draft, 'bin', program));
    await enter([
      ['run', 'chmod', '-R', 'a+rX,a-s', draft],
      // After a power cut, a copy under its final name must be whole. It may be thousands of files.
      ['run', 'sync', '--file-system', draft],
    ]);
    await rename(draft, folder);
    await fsyncPath(toolsDir);
  }

  return async (program) => {
    const file = await findOnPath(program);
    if (!file) return undefined;
    const name = await nameOfCopy(program, file);
    await shared(name, () => copy(program, file, join(toolsDir, name)));
    await utimes(join(toolsDir, name), new Date(), new Date());
    return `${TOOLS_DIR}/${name}/bin/${program}`;
  };
}
