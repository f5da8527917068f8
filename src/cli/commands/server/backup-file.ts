import { fstatSync, fsyncSync } from 'node:fs';
import { open, realpath, rename, rm, stat, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { addAbortSignal, PassThrough, Readable } from 'node:stream';
import { json } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { createGunzip, createGzip } from 'node:zlib';
import { SUMMARY, type Summary } from '../../../api/backup.js';
import { hasCode, ignore, SandpenError } from '../../../api/errors.js';
import { unpackParts } from '../../../protocol/parts.js';
import { CHUNK_BYTES } from '../../../protocol/place.js';
import { type CopyOptions, counted, explained } from '../../../sdk/copy.js';

type Bytes = AsyncIterable<Uint8Array>;

async function summaryOf(tar: Bytes): Promise<Summary> {
  let summary: Summary | undefined;
  for await (const { name, content } of unpackParts(tar))
    if (name === SUMMARY) summary = (await json(content)) as Summary;
  if (summary) return summary;
  throw new SandpenError('unreachable', 'The backup broke off.', 'Run it again.');
}

/** Parses the tar as it streams through, so that a truncated one never counts as a backup. */
async function compress(tar: Bytes, write: (gzipped: Bytes) => Promise<void>): Promise<Summary> {
  const source = Readable.from(tar, { objectMode: false });
  const passing = new PassThrough();
  source.on('error', (error) => passing.destroy(error)).pipe(passing);
  const gzip = createGzip({ level: 1, chunkSize: CHUNK_BYTES });
  const [summary] = await Promise.all([summaryOf(passing), pipeline(source, gzip, write)]);
  return summary;
}

/** Makes what was written survive a power cut. A pipe or a terminal has nothing to flush. */
function flush(fd: number): void {
  const stats = fstatSync(fd);
  if (stats.isFile() || stats.isBlockDevice()) fsyncSync(fd);
}

/** Windows cannot flush a folder, and nor can a user who may write to it but not read it. */
async function flushFolder(path: string): Promise<void> {
  if (process.platform === 'win32') return;
  await using folder = await open(path).catch(ignore('EACCES'));
  await folder?.sync();
}

/** An existing file is replaced only by a complete backup. An incomplete one is saved beside it. */
export async function saveBackup(ask: () => Promise<Bytes>, file: string, options: CopyOptions): Promise<Summary> {
  const save = async (write: (gzipped: Bytes) => Promise<void>) =>
    compress(counted(await ask(), undefined, options), write);
  if (file === '-') {
    if (process.stdout.isTTY) throw new SandpenError('invalid_request', 'Stdout is a terminal.', 'Name a file.');
    return save((gzipped) => pipeline(gzipped, process.stdout, { end: false }).then(() => flush(process.stdout.fd)));
  }
  const existing = await explained(stat(file).catch(ignore('ENOENT')));
  if (existing?.isDirectory())
    throw new SandpenError('invalid_request', `${file} is a folder.`, 'Name a file, such as sandpen.tar.gz.');
  // A device or a pipe is written to, and not replaced.
  if (existing && !existing.isFile()) {
    await using device = await explained(open(file, 'w'));
    return await explained(save((gzipped) => writeFile(device, gzipped).then(() => flush(device.fd))));
  }

  const target = existing ? await realpath(file) : file;
  const draft = `${target}.${process.pid}.new`;
  const handle = await explained(open(draft, 'wx', 0o600));
  try {
    const summary = await explained(save((gzipped) => writeFile(handle, gzipped).then(() => handle.sync())));
    await rename(draft, summary.left_out.length > 0 ? `${target}.partial` : target);
    await flushFolder(dirname(target));
    return summary;
  } finally {
    await handle.close();
    await rm(draft, { force: true });
  }
}

/** The tar in the file. Gzip's checksum is checked before it ends. */
export async function openBackup(file: string, options: CopyOptions): Promise<Bytes> {
  const handle = file === '-' ? undefined : await explained(open(file));
  const size = (await handle?.stat())?.size || undefined;
  const source = handle?.createReadStream({ highWaterMark: CHUNK_BYTES }) ?? process.stdin;
  return (async function* () {
    const gunzip = createGunzip({ chunkSize: CHUNK_BYTES });
    if (options.signal) addAbortSignal(options.signal, gunzip);
    pipeline(counted(source, size, options), gunzip).catch(() => {});
    try {
      yield* gunzip;
    } catch (error) {
      options.signal?.throwIfAborted();
      const problem = hasCode(error, 'Z_BUF_ERROR') ? 'is cut short' : 'is damaged, or is no backup';
      const name = handle ? file : 'The input';
      if (!hasCode(error, 'Z_BUF_ERROR', 'Z_DATA_ERROR', 'EISDIR')) throw error;
      throw new SandpenError('invalid_request', `${name} ${problem}.`, 'Give a file from: sandpen server backup');
    }
  })();
}
