import { posix } from 'node:path';
import { z } from 'zod';
import { ignore, SandpenError } from '../../../../api/errors.js';
import { Path } from '../../../../api/fields.js';
import { LIMITS, MiB } from '../../../../api/limits.js';
import { entryInfoOf, stat } from './entries.js';
import type { Visit } from './request.js';
import { type Methods, unary } from './rpc.js';

/** A listing is one message, so it is all in memory at once. */
const MAX_LISTING_BYTES = 32 * MiB;

export const At = z.strictObject({ path: Path.default('.') });

async function describe(visit: Visit, path: string): Promise<{ entry: object }> {
  return { entry: await entryInfoOf(visit, path, await stat(visit, path, false)) };
}

/** Depth first, by name. A folder that goes meanwhile is passed over. */
async function* walk(visit: Visit, folder: string, depth: number): AsyncGenerator<object> {
  const params = { id: visit.box.id };
  for (let cursor: string | null | undefined; cursor !== null; ) {
    const query = { path: folder, limit: LIMITS.pageSize, cursor };
    const page = await visit.native('GET /v1/{holder}/{id}/files', { params, query }).catch(ignore('not_found'));
    for (const entry of page?.items ?? []) {
      const path = posix.join(folder, entry.name);
      yield await entryInfoOf(visit, path, entry);
      if (entry.type === 'directory' && depth > 1) yield* walk(visit, path, depth - 1);
    }
    cursor = page?.items.length ? page.next_cursor : null;
  }
}

export const filesystemMethods: Methods = {
  'POST /filesystem.Filesystem/Stat': unary(At, (visit, { path }) =>
    describe(visit, visit.resolve(path)).catch((error) => {
      // A path that leads through a file names nothing, and `exists` should say so and not throw.
      throw error instanceof SandpenError && error.code === 'file_error'
        ? new SandpenError('not_found', error.message)
        : error;
    }),
  ),

  'POST /filesystem.Filesystem/ListDir': unary(
    At.extend({ depth: z.int().min(0).default(1) }),
    async (visit, request) => {
      const path = visit.resolve(request.path);
      if ((await stat(visit, path, true)).type !== 'directory')
        throw new SandpenError('invalid_request', `${path} is not a folder.`, 'Describe a file with getInfo().');
      const entries: object[] = [];
      let bytes = 0;
      for await (const entry of walk(visit, path, request.depth)) {
        bytes += JSON.stringify(entry).length;
        if (bytes > MAX_LISTING_BYTES)
          throw new SandpenError('too_large', `${path} holds too much to list at once.`, 'List less deeply.');
        entries.push(entry);
      }
      return { entries };
    },
  ),

  'POST /filesystem.Filesystem/MakeDir': unary(At, async (visit, request) => {
    const [{ native, box, user }, path] = [visit, visit.resolve(request.path)];
    if ((await stat(visit, path, true).catch(ignore('not_found')))?.type === 'directory')
      throw new SandpenError('already_exists', `${path} is a folder already.`);
    await native('POST /v1/{holder}/{id}/files/mkdir', { params: { id: box.id }, body: { path, user } });
    return describe(visit, path);
  }),

  'POST /filesystem.Filesystem/Move': unary(
    z.strictObject({ source: Path, destination: Path }),
    async (visit, request) => {
      const body = { path: visit.resolve(request.source), to: visit.resolve(request.destination), user: visit.user };
      await visit.native('POST /v1/{holder}/{id}/files/move', { params: { id: visit.box.id }, body });
      return describe(visit, body.to);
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
