import { constants, type Stats } from 'node:fs';
import { lstat, open, readdir, realpath, rename, rm, rmdir, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { ignore, messageOf, SandpenError } from '../api/errors.js';
import type { FileEntry } from '../api/files.js';
import type { Channel } from '../protocol/channel.js';
import type { GuestOp } from '../protocol/guest.js';
import { DEFAULT_USER } from '../protocol/paths.js';
import { CHUNK_BYTES, makeFolder, type Owner, pathTaken, placeFile } from '../protocol/place.js';
import { writeAttributes } from './attributes.js';
import { describer } from './entries.js';
import type { Handlers } from './handler.js';
import { createOnce } from './once.js';
import { findUser } from './users.js';

const moveOnce = createOnce<void>();

function ownerOf(user: string | undefined): Owner {
  return user === undefined ? DEFAULT_USER : findUser(user);
}

function setAttributes(path: string, fd: number, attributes: Record<string, string>): void {
  try {
    writeAttributes(fd, attributes);
  } catch (error) {
    const hint = 'Give fewer or shorter ones: most filesystems keep 4K for each file, and some keep none.';
    throw new SandpenError('file_error', `${path} cannot take those attributes: ${messageOf(error)}.`, hint);
  }
}

function requireFile(path: string, stats: Stats): void {
  if (stats.isFile()) return;
  const kind = stats.isDirectory() ? 'a folder' : 'a device, pipe or socket';
  throw new SandpenError('file_error', `${path} is ${kind}, not a file.`, 'Name a file.');
}

async function send(channel: Channel, chunks: AsyncIterable<Uint8Array>): Promise<void> {
  for await (const data of chunks) await channel.sendData({ kind: 'stdout', data });
}

/** These act as the box's root, and give what they make to the user that is named, or else to `user`. */
export const fileHandlers: Handlers<Exclude<Extract<GuestOp, `${'file' | 'archive'}.${string}`>, 'file.watch'>> = {
  async 'file.stat'({ path, follow = true }) {
    if (!follow) return describer()(path, await lstat(path));
    const stats = await stat(path);
    // A link under /proc may lead to something that has no path.
    return describer()(await realpath(path).catch(() => path), stats, path);
  },

  async 'file.list'({ path, limit, cursor = '' }) {
    const describe = describer();
    if (!(await stat(path).catch(ignore('ENOENT')))?.isDirectory()) {
      return { items: [await describe(path, await lstat(path))], next_cursor: null };
    }
    const names = (await readdir(path, 'latin1')).filter((name) => name > cursor).sort();
    const items: FileEntry[] = [];
    for (const name of names.slice(0, limit)) {
      // A name that is not UTF-8 is shown as well as it can be, but found by its bytes.
      const found = Buffer.concat([Buffer.from(`${path}/`), Buffer.from(name, 'latin1')]);
      const stats = await lstat(found).catch(ignore('ENOENT'));
      if (stats) items.push(await describe(found, stats));
    }
    return { items, next_cursor: names.length > limit ? (names[limit - 1] ?? null) : null };
  },

  async 'file.read'({ path }, channel) {
    // Without O_NONBLOCK, opening a pipe would take a thread for good.
    const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
    try {
      requireFile(path, await file.stat());
      channel.send({});
      await send(channel, file.createReadStream({ highWaterMark: CHUNK_BYTES, autoClose: false }));
    } finally {
      await file.close();
    }
  },

  async 'file.write'({ path, mode, modified_at, user, attributes, exclusive }, channel) {
    const owner = ownerOf(user);
    if (exclusive && (await lstat(path).catch(ignore('ENOENT')))) throw pathTaken(path);
    const target = (await realpath(path).catch(ignore('ENOENT'))) ?? path;
    const existing = await stat(target).catch(ignore('ENOENT'));
    if (existing) requireFile(path, existing);
    else await makeFolder(dirname(target), owner);
    await placeFile(target, channel.bytes(), {
      mode: mode ?? (existing ? existing.mode & 0o777 : 0o644),
      modified: modified_at === undefined ? undefined : new Date(modified_at),
      owner: user === undefined ? (existing ?? owner) : owner,
      purpose: existing ? 'over' : 'new',
      exclusive,
      finish: attributes && ((fd) => setAttributes(path, fd, attributes)),
    });
    return describer()(target, await stat(target), path);
  },

  async 'file.mkdir'({ path, user }) {
    await makeFolder(path, ownerOf(user));
  },

  'file.move': ({ path, to, user, token }) =>
    moveOnce(token, async () => {
      await lstat(path);
      await makeFolder(dirname(to), ownerOf(user));
      await rename(path, to);
    }),

  async 'file.remove'({ path, recursive }) {
    if ((await lstat(path)).isDirectory() && !recursive) await rmdir(path);
    else await rm(path, { recursive });
  },

  // The tar code is loaded on first use, because every idle box would pay for it.
  async 'archive.read'({ path }, channel) {
    if (!(await stat(path)).isDirectory())
      throw new SandpenError('file_error', `${path} is not a folder.`, 'Name a folder.');
    const { packFolder } = await import('../protocol/pack.js');
    channel.send({});
    await send(channel, packFolder(path));
  },

  async 'archive.write'({ path }, channel) {
    const { unpackFolder } = await import('../protocol/unpack.js');
    await unpackFolder(channel.bytes(), path, DEFAULT_USER);
  },
};
