import type { RepoTree } from '../../../../api/workspaces.js';

type Entry = RepoTree['entries'][number];

/** Beyond this many, clean entries are left out. */
const MAX_ENTRIES = 20_000;
const TYPES: Record<string, Entry['type']> = { '120000': 'symlink', '160000': 'directory' };

function statusOf(code: string): Entry['status'] {
  if (code === '??') return 'untracked';
  if (/U|AA|DD/.test(code)) return 'conflicted';
  if (code.includes('D')) return 'deleted';
  if (code.includes('R')) return 'renamed';
  return /[AC]/.test(code) ? 'added' : 'modified';
}

/** `changes` are the records of `git status --porcelain -z`, and `index` those of `git ls-files --stage -z`. */
export function entriesOf(changes: string[], index: string[]): Pick<RepoTree, 'entries' | 'truncated'> {
  const files = new Map<string, Entry>();
  for (const record of index) {
    const path = record.slice(record.indexOf('\t') + 1);
    files.set(path, { path, type: TYPES[record.slice(0, 6)] ?? 'file', status: 'clean' });
  }
  for (let at = 0; at < changes.length; at++) {
    const [, code = '', path = '', slash] = /^(..) (.+?)(\/?)$/s.exec(changes[at] ?? '') ?? [];
    // A renamed or copied file's old name is the next record.
    if (/[RC]/.test(code)) at++;
    if (path)
      files.set(path, { path, type: slash ? 'directory' : (files.get(path)?.type ?? 'file'), status: statusOf(code) });
  }

  const all = [...files.values()];
  const changed = all.filter(({ status }) => status !== 'clean');
  const clean = all.filter(({ status }) => status === 'clean');
  const shown = [...changed, ...clean.slice(0, Math.max(0, MAX_ENTRIES - changed.length))];
  return { entries: shown.sort((a, b) => (a.path < b.path ? -1 : 1)), truncated: shown.length < all.length };
}
