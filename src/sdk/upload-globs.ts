import { Minimatch } from 'minimatch';
import { SandpenError } from '../api/errors.js';

const MAX_GLOBS = 256;
const MAX_GLOB_LENGTH = 1024;

/** `name` is a path from the top of the upload, with forward slashes. */
export type Matcher = (name: string, kind: { isFolder: boolean; inGit: boolean }) => boolean;

function compile(glob: string, option: string) {
  const path = glob.replace(/^\.?\/+/, '').replace(/\/$/, '');
  if (!path || glob.length > MAX_GLOB_LENGTH || glob.startsWith('!') || path.split('/').includes('..')) {
    throw new SandpenError(
      'invalid_request',
      `${JSON.stringify(glob.slice(0, 100))} is not a glob that ${option} takes.`,
      `Give a name or a path inside the folder, such as '*.log' or build/cache, of at most ${MAX_GLOB_LENGTH} characters.`,
    );
  }
  const isAnchored = /\/./.test(glob);
  const pattern = isAnchored ? path : `**/${path}`;
  return {
    pattern: new Minimatch(pattern.normalize(), { dot: true, nocomment: true, nonegate: true, noext: true }),
    foldersOnly: glob.endsWith('/'),
    // Otherwise `logs`, `config` or `build` would also match git's own files and branches.
    reachesGit: glob.includes('.git') || glob === '**',
  };
}

/** As in .gitignore, a glob with no slash matches at any depth, and one that ends in a slash matches only folders. */
export function matcherOf(globs: string[], option: string): Matcher {
  if (globs.length > MAX_GLOBS)
    throw new SandpenError('invalid_request', `${option} takes at most ${MAX_GLOBS} globs.`, 'Use wider ones.');
  const rules = globs.map((glob) => compile(glob, option));
  return (name, { isFolder, inGit }) =>
    rules.some(
      ({ pattern, foldersOnly, reachesGit }) =>
        (isFolder || !foldersOnly) && (reachesGit || !inGit) && pattern.match(name.normalize()),
    );
}
