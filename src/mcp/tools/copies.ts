import { lstat, realpath, stat } from 'node:fs/promises';
import { isAbsolute, join, relative, resolve, sep } from 'node:path';
import { z } from 'zod';
import { ignore, SandpenError } from '../../api/errors.js';
import { Path } from '../../api/fields.js';
import { formatSize } from '../../api/units.js';
import type { Files } from '../../sdk/files.js';
import type { Uploaded } from '../../sdk/upload-types.js';
import { boxFor } from '../boxes.js';
import { type Call, tool } from '../tool.js';
import { At } from './files.js';

export async function openFolder(path: string): Promise<string> {
  if ((await stat(path).catch(ignore('ENOENT', 'ENOTDIR')))?.isDirectory()) return realpath(path);
  throw new SandpenError('invalid_request', `${path} is not a folder.`, 'Give --files a folder that exists.');
}

/** No link is followed, since an earlier download may have made it. */
async function pathWithin(folder: string, given: string): Promise<string> {
  const way = relative(folder, resolve(folder, given));
  const names = way.split(sep);
  const hint = `Give a path within ${folder}, with no link in it.`;
  if (names[0] === '..' || isAbsolute(way))
    throw new SandpenError('forbidden', `${given} is outside the folder.`, hint);

  let path = folder;
  for (const name of names) {
    path = join(path, name);
    const found = await lstat(path).catch(ignore('ENOENT', 'ENOTDIR'));
    if (found?.isSymbolicLink()) throw new SandpenError('forbidden', `${path} is a link.`, hint);
  }
  return path;
}

type Copy = (files: Files, path: string, local: string, call: Call) => Promise<Partial<Uploaded>>;

const LeftOut = z
  .array(z.object({ path: z.string(), what: z.enum(['file', 'credentials']) }))
  .describe("Git-ignored credential files that were not copied, and git's files that were copied without credentials.");

const isFolder = async (path: string) => (await stat(path).catch(ignore('ENOENT', 'ENOTDIR')))?.isDirectory();

function watched({ signal, report }: Call) {
  return { signal, on_progress: (bytes: number) => report(`Copied ${formatSize(bytes)}`) };
}

const upload: Copy = async (files, path, local, call) =>
  files.upload((await isFolder(local)) ? `${local}/.` : local, path, watched(call));

/** A download lands at the path that was checked, and never at a name within it, which could be a link. */
const download: Copy = async (files, path, local, call) => {
  const isTree = (await files.stat(path)).type === 'directory';
  if (!isTree && (await isFolder(local)))
    throw new SandpenError('file_error', `${local} is a folder, and ${path} is a file.`, 'Name the file to write.');
  await files.download(isTree ? `${path}/.` : path, local, watched(call));
  return {};
};

/** Offered only when a person has named a folder of this machine. */
export function copyTools(folder: string) {
  const copyTool = (title: string, description: string, copy: Copy) =>
    tool({
      title,
      description: `${description} A folder's contents are merged into the destination, and files there are replaced.`,
      effect: 'changes',
      input: At.extend({ local: Path.describe(`On your machine: within ${folder}, or relative to it.`) }),
      output: z.object({ path: z.string(), local: z.string(), left_out: LeftOut.optional() }),
      async run({ box, path, local: given }, call) {
        const { files } = await boxFor(call, box);
        // The mutex prevents a race in which a download makes a symlink between another copy's check and its use.
        return call.inTurn(folder, async () => {
          const local = await pathWithin(folder, given);
          const { left_out } = await copy(files, path, local, call);
          return { path, local, ...(left_out?.length && { left_out }) };
        });
      },
    });

  return {
    upload: copyTool('Copy into a box', 'Copies a file or folder from your machine into a box.', upload),
    download: copyTool('Copy out of a box', 'Copies a file or folder from a box to your machine.', download),
  };
}
