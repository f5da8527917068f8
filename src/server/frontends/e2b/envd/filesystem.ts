import { posix } from 'node:path';
import { z } from 'zod';
import { ignore, SandpenError } from '../../../../api/errors.js';
import { Path } from '../../../../api/fields.js';
import { LIMITS, MiB } from '../../../../api/limits.js';
import { entryInfoOf, stat } from './entries.js';
import type { EnvdCall } from './request.js';
import { type Methods, unary } from './rpc.js';

/** A listing is one message, so it is all in memory at once. */
const MAX_LISTING_BYTES = 32 * MiB;

export const At = z.strictObject({ path: Path.default('.') });

async function describe(call: EnvdCall, path: string): Promise<{ entry: object }> {
  return { entry: await entryInfoOf(call, path, await stat(call, path, false)) };
}

/** Depth first, by name. A folder that goes meanwhile is passed over. */
async function* walk(call: EnvdCall, folder: string, depth: number): AsyncGenerator<object> {
  const params = { id: call.box.id };
  for (let cursor: string | null | undefined; cursor !== null; ) {
    const query = { path: folder, limit: LIMITS.pageSize, cursor };
    const page = await call.native('GET /v1/{holder}/{id}/files', { params, query }).catch(ignore('not_found'));
    for (const entry of page?.items ?? []) {
      const path = posix.join(folder, entry.name);
      yield await entryInfoOf(call, path, entry);
      if (entry.type === 'directory' && depth > 1) yield* walk(call, path, depth - 1);
    }
    cursor = page?.items.length ? page.next_cursor : null;
  }
}

export const filesystemMethods: Methods = {
  'POST /filesystem.Filesystem/Stat': unary(At, (call, { path }) =>
    describe(call, call.resolve(path)).catch((error) => {
      // A path that leads through a file names nothing, and `exists` should say so and not throw.
      throw error instanceof SandpenError && error.code === 'file_error'
        ? new SandpenError('not_found', error.message)
        : error;
    }),
  ),

  'POST /filesystem.Filesystem/ListDir': unary(
    At.extend({ depth: z.int().min(0).default(1) }),
    async (call, request) => {
      const path = call.resolve(request.path);
      if ((await stat(call, path, true)).type !== 'directory')
        throw new SandpenError('invalid_request', `${path} is not a folder.`, 'Describe a file with getInfo().');
      const entries: object[] = [];
      let bytes = 0;
      for await (const entry of walk(call, path, request.depth)) {
        bytes += JSON.stringify(entry).length;
        if (bytes > MAX_LISTING_BYTES)
          throw new SandpenError('too_large', `${path} holds too much to list at once.`, 'List less deeply.');
        entries.push(entry);
      }
      return { entries };
    },
  ),

  'POST /filesystem.Filesystem/MakeDir': unary(At, async (call, request) => {
    const { native, box, user } = call;
    const path = call.resolve(request.path);
    if ((await stat(call, path, true).catch(ignore('not_found')))?.type === 'directory')
      throw new SandpenError('already_exists', `${path} is a folder already.`);
    await native('POST /v1/{holder}/{id}/files/mkdir', { params: { id: box.id }, body: { path, user } });
    return describe(call, path);
  }),

  'POST /filesystem.Filesystem/Move': unary(
    z.strictObject({ source: Path, destination: Path }),
    async (call, request) => {
      const body = { path: call.resolve(request.source), to: call.resolve(request.destination), user: call.user };
      await call.native('POST /v1/{holder}/{id}/files/move', { params: { id: call.box.id }, body });
      return describe(call, body.to);
    },
  ),

  // An empty path would mean the home folder, and is more likely a slip.
  'POST /filesystem.Filesystem/Remove': unary(
    z.strictObject({ path: Path }),
    async ({ native, box, resolve }, { path }) => {
      const query = { path: resolve(path), recursive: true };
      await native('DELETE /v1/{holder}/{id}/files', { params: { id: box.id }, query }).catch(ignore('not_found'));
    },
  ),
};
