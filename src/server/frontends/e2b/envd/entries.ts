import { posix } from 'node:path';
import { ignore } from '../../../../api/errors.js';
import type { FileEntry } from '../../../../api/files.js';
import type { EnvdCall } from './request.js';

/** E2B keeps a file's metadata in extended attributes under `user.e2b.` */
export const METADATA_PREFIX = 'e2b.';

const LETTERS = { file: '-', directory: 'd', symlink: 'L' };

/** The pairs whose names have the prefix, without it. */
export function under<Value>(prefix: string, record: Record<string, Value> = {}): [string, Value][] {
  return Object.entries(record).flatMap(([name, value]) =>
    name.startsWith(prefix) ? [[name.slice(prefix.length), value]] : [],
  );
}

export function metadataOf({ attributes }: FileEntry): Record<string, string> {
  return Object.fromEntries(under(METADATA_PREFIX, attributes));
}

export function stat({ native, box }: EnvdCall, path: string, follow: boolean): Promise<FileEntry> {
  return native('GET /v1/{holder}/{id}/files/stat', { params: { id: box.id }, query: { path, follow } });
}

/**
 * A link takes the type of its target, as it does at E2B, and a broken link counts as a file. Clients before 2.36 know
 * only these two types, and drop any other entry from a listing.
 */
async function typeOf(call: EnvdCall, path: string, entry: FileEntry): Promise<string> {
  const reached =
    entry.type === 'symlink' ? await stat(call, path, true).catch(ignore('not_found', 'file_error')) : entry;
  return reached?.type === 'directory' ? 'FILE_TYPE_DIRECTORY' : 'FILE_TYPE_FILE';
}

/** `path` is absolute. */
export async function entryInfoOf(call: EnvdCall, path: string, entry: FileEntry): Promise<object> {
  const { name, size, mode, owner, group, modified_at, target } = entry;
  const rights = [...'rwxrwxrwx'].map((right, index) => (mode & (0o400 >> index) ? right : '-'));
  return {
    name,
    path,
    type: await typeOf(call, path, entry),
    size: `${size}`,
    mode: mode & 0o777,
    permissions: `${LETTERS[entry.type]}${rights.join('')}`,
    owner,
    group,
    modifiedTime: modified_at,
    metadata: metadataOf(entry),
    ...(target !== undefined && { isSymlink: true, symlinkTarget: posix.resolve(posix.dirname(path), target) }),
  };
}
