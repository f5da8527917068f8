import { readlinkSync, type Stats } from 'node:fs';
import { basename } from 'node:path';
import type { FileEntry } from '../api/files.js';
import { readAttributes } from './attributes.js';
import { namesById } from './users.js';

/** Reads the box's accounts once, for any number of entries. */
export function describer(): (path: string | Buffer, stats: Stats, shownAs?: string) => FileEntry {
  const users = namesById('/etc/passwd');
  const groups = namesById('/etc/group');
  return (path, stats, shownAs = `${path}`) => {
    const isLink = stats.isSymbolicLink();
    return {
      name: basename(shownAs),
      type: isLink ? 'symlink' : stats.isDirectory() ? 'directory' : 'file',
      size: stats.size,
      mode: stats.mode & 0o7777,
      owner: users.get(stats.uid) ?? `${stats.uid}`,
      group: groups.get(stats.gid) ?? `${stats.gid}`,
      modified_at: new Date(Math.min(Math.max(stats.mtimeMs, 0), Date.UTC(9999))).toISOString(),
      ...(isLink ? { target: readlinkSync(path) } : { attributes: readAttributes(path) }),
    };
  };
}
