import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { realpath, stat, writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { ignore, SandpenError } from '../api/errors.js';
import type { StoredObject } from '../api/storage.js';
import { CHUNK_BYTES, makeFolder, placeFile } from '../protocol/place.js';
import { type CopyOptions, counted, explained } from './copy.js';
import type { Transport } from './transport.js';

export async function upload(
  transport: Transport,
  path: string,
  options: CopyOptions & { name?: string },
): Promise<StoredObject> {
  const source = await explained(stat(path));
  if (source.isDirectory()) {
    throw new SandpenError('invalid_request', `${path} is a folder.`, 'Pack it into one file first, as with tar.');
  }
  const read = () => counted(createReadStream(path, { highWaterMark: CHUNK_BYTES }), source.size || undefined, options);
  const query = { name: options.name ?? basename(path) };
  // A pipe can be read only once.
  const parts = { query, upload: source.isFile() ? read : read(), signal: options.signal };
  return explained(transport.call('POST /v1/storage', parts));
}

async function* verified(chunks: AsyncIterable<Uint8Array>, { key, sha256 }: StoredObject) {
  const hash = createHash('sha256');
  for await (const chunk of chunks) {
    hash.update(chunk);
    yield chunk;
  }
  if (hash.digest('hex') === sha256) return;
  throw new SandpenError('file_error', `The bytes of ${key} do not match its hash.`, "Check the server's disk.");
}

export async function download(
  transport: Transport,
  id: string,
  path: string,
  options: CopyOptions,
  stream: () => Promise<AsyncIterable<Uint8Array>>,
): Promise<StoredObject> {
  const parts = { params: { id }, signal: options.signal };
  const object = await transport.call('GET /v1/storage/{id}', parts);
  const content = async () => counted(verified(await stream(), object), object.size, options);

  async function save(): Promise<void> {
    const isFolder = /[\\/]$/.test(path) || (await stat(path).catch(ignore('ENOENT')))?.isDirectory();
    const target = isFolder ? join(path, basename(object.name)) : path;
    const existing = await stat(target).catch(ignore('ENOENT'));
    // A device or a pipe, such as /dev/null, is written to and not replaced.
    if (existing && !existing.isFile()) return writeFile(target, await content());
    const file = existing ? await realpath(target) : target;
    const mode = existing ? existing.mode & 0o777 : 0o644;
    await makeFolder(dirname(file));
    await placeFile(file, await content(), { mode });
  }
  await explained(save());
  return object;
}
