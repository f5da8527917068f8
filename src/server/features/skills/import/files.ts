import { posix } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { pack } from 'tar-stream';
import { SandpenError } from '../../../../api/errors.js';
import { LIMITS, MiB } from '../../../../api/limits.js';
import type { Changes } from '../../../../api/skills.js';
import { formatSize } from '../../../../api/units.js';
import { decodeText, NOT_TEXT } from '../../../../protocol/text.js';
import type { Bytes } from '../../../platform/blobs/blobs.js';
import { sha256 } from '../../../platform/util/ids.js';
import { readArchive, tidyPath } from './archive.js';

const SHOWN_LINKS = 10;
const PARSED_BYTES = 4 * MiB;

interface File {
  content: Buffer;
  executable: boolean;
}

/** A skill's files, by path within it. */
export type Files = Map<string, File>;

export async function collectFiles(archive: Bytes, folder: string, warnings: string[]): Promise<Files> {
  const prefix = folder && `${folder}/`;
  const files: Files = new Map();
  const skipped: string[] = [];
  let bytes = 0;
  for await (const { path, kind, target = '', executable, size, read } of readArchive(archive)) {
    if (!path.startsWith(prefix)) continue;
    const original = kind === 'hardlink' ? tidyPath(target) : '';
    const linked = original.startsWith(prefix) ? files.get(original.slice(prefix.length)) : undefined;
    bytes += linked?.content.length ?? size;
    if (bytes > LIMITS.skillBytes || files.size >= LIMITS.skillFiles) {
      const message = `The skill holds over ${formatSize(LIMITS.skillBytes)}, or over ${LIMITS.skillFiles} files.`;
      throw new SandpenError('too_large', message, 'Move its data out, and pass that as the input.');
    }
    const content = kind === 'file' ? await read() : linked?.content;
    // Zips and Windows lose the mode, so a script is known by its first line too.
    const isScript = content?.toString('latin1', 0, 2) === '#!';
    if (content) files.set(path.slice(prefix.length), { content, executable: executable || isScript });
    else skipped.push(path.slice(prefix.length));
  }
  warnings.push(
    ...skipped.slice(0, SHOWN_LINKS).map((path) => `${path} is a link or a special file, and is left out.`),
  );
  if (skipped.length > SHOWN_LINKS) warnings.push(`${skipped.length - SHOWN_LINKS} more links are left out.`);
  await requireTree(files);
  return new Map([...files].sort(([a], [b]) => (a < b ? -1 : 1)));
}

/** The server does nothing else while it parses a file, so that file must be small. */
export function textToParse(content: Buffer): string {
  if (content.length > PARSED_BYTES) throw new Error(`it is over ${formatSize(PARSED_BYTES)}`);
  try {
    return decodeText(content, 'it');
  } catch {
    // Its callers show a message and no hint.
    throw new Error(`it is ${NOT_TEXT}. Save it as UTF-8`);
  }
}

async function requireTree(files: Files): Promise<void> {
  for (const path of files.keys()) {
    await nextTurn();
    for (let folder = posix.dirname(path); folder !== '.'; folder = posix.dirname(folder)) {
      if (!files.has(folder)) continue;
      throw new SandpenError('invalid_request', `In the archive, ${folder} is a file and a folder.`, 'Pack it again.');
    }
  }
}

export function packFiles(files: Files): Bytes {
  const archive = pack();
  for (const [name, { content, executable }] of files)
    archive.entry({ name, mode: executable ? 0o755 : 0o644 }, content);
  archive.finalize();
  return archive as Bytes;
}

/** The same for a folder, an archive and a repo that hold the same. */
export function fingerprintOf(files: Files): unknown[] {
  return [...files].map(([path, { content, executable }]) => [path, executable, sha256(content)]);
}

export function compareFiles(before: Files, after: Files): Pick<Changes, 'added' | 'removed' | 'changed'> {
  const differs = ([path, file]: [string, File]) => {
    const old = before.get(path);
    return old && (old.executable !== file.executable || !old.content.equals(file.content));
  };
  return {
    added: [...after.keys()].filter((path) => !before.has(path)),
    removed: [...before.keys()].filter((path) => !after.has(path)),
    changed: [...after].filter(differs).map(([path]) => path),
  };
}
