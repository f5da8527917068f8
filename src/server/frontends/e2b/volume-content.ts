import { posix } from 'node:path';
import { text } from 'node:stream/consumers';
import { z } from 'zod';
import { ignore, SandpenError } from '../../../api/errors.js';
import { Path, QueryCount, QueryFlag } from '../../../api/fields.js';
import { MiB } from '../../../api/limits.js';
import { guestReplies } from '../../../protocol/guest.js';
import { mapPaced } from '../../../protocol/pace.js';
import { pathTaken } from '../../../protocol/place.js';
import type { Caller } from '../../platform/calls.js';
import { timeOf } from '../../platform/core.js';
import { requireScopes } from '../../resources/auth/keys.js';
import { quoted } from '../../sandbox/execs/box-client.js';
import { boundedUpload } from '../../sandbox/files/uploads.js';
import type { OpenVolume } from '../../sandbox/volumes/index.js';
import { chunksOf, parseJson, readText } from '../http/body.js';
import { whenOver } from '../http/exchange.js';
import { sendJson, sendWhole } from '../http/reply.js';
import type { E2bContext, E2bExchange } from './context.js';
import { sendFile } from './envd/transfers.js';
import { check, unsupported } from './errors.js';

const CONTENT_PATH = /^\/volumecontent\/([^/]+)(\/\w+)$/;
const COMMAND_SECONDS = 60;

/** The guest's own description has no numeric owner, and only one of the times. So `find` writes these, in the helper box. */
const FIELDS = ['%P', '%y', '%s', '%m', '%U', '%G', '%A@', '%T@', '%C@', '%l'];
const RECORD = new RegExp(`(?:[^\\0]*\\0){${FIELDS.length}}`, 'gy');
const LISTING = '/tmp/listing';
/** A listing is one message, so it is all in memory at once. */
const MAX_LISTING_BYTES = 16 * MiB;
const TYPES: Record<string, string> = { f: 'file', d: 'directory', l: 'symlink' };

const Id = QueryCount.max(2 ** 32 - 2).optional();
const Metadata = z.strictObject({ uid: Id, gid: Id, mode: QueryCount.max(0o7777).optional() });
const At = z.strictObject({ path: Path.transform((path) => posix.resolve('/', path)) });
const Listing = At.extend({ depth: QueryCount.min(1).max(1000).default(1) });
const Making = At.extend({ ...Metadata.shape, force: QueryFlag.optional() });

export const isForVolume = ({ path }: E2bExchange): boolean => path.startsWith('/volumecontent');

/** A path in a volume, for as long as one request lasts. */
function fileIn({ client, pathOf, flush, requireInside }: OpenVolume, path: string, signal: AbortSignal) {
  const inner = pathOf(path);
  const stat = (at: string, follow: boolean) =>
    client.guest.ask('file.stat', { path: at, follow }, guestReplies.entry, signal);

  async function run(...command: string[]): Promise<void> {
    const { exit_code, stderr } = await client.exec({ command, user: 'root', cwd: '/', timeout: COMMAND_SECONDS });
    if (exit_code !== 0) throw new SandpenError('file_error', `${command[0]} failed on ${path}.${quoted(stderr)}`);
  }

  async function find(start: string, depth: number): Promise<object[]> {
    const depths = ['-mindepth', `${Math.min(depth, 1)}`, '-maxdepth', `${depth}`];
    await run('find', start, '-ignore_readdir_race', ...depths, '-fprintf', LISTING, `${FIELDS.join('\\0')}\\0`);
    if ((await client.stat(LISTING)).size > MAX_LISTING_BYTES)
      throw new SandpenError('too_large', `${path} holds too much to list at once.`, 'List less deeply.');
    const records = (await text(await client.open(LISTING))).matchAll(RECORD);
    const entries = await mapPaced(records, ([record]) => entryOf(path, record.split('\0')));
    return entries.sort((one, other) => (one.path < other.path ? -1 : 1));
  }

  return {
    client,
    inner,
    flush,
    /** A path that leads through a file names nothing, and `exists` should say so and not throw. */
    async require(at = path, follow = false) {
      const entry = await stat(pathOf(at), follow).catch(ignore('not_found', 'file_error'));
      if (entry) return entry;
      throw new SandpenError('not_found', `The volume has no ${at}.`);
    },
    existing: () => stat(inner, false).catch(ignore('not_found')),
    /** With the slash, a link to a folder is followed. */
    list: (depth: number) => requireInside(inner).then(() => find(`${inner}/`, depth)),
    describe: async () => (await find(inner, 0))[0] ?? {},
    /** The owner comes first, since a change of owner clears the set-id bits. */
    async change({ uid, gid, mode }: z.output<typeof Metadata>) {
      await requireInside(inner);
      if (uid !== undefined || gid !== undefined)
        await run('chown', `${uid === undefined ? '' : `+${uid}`}${gid === undefined ? '' : `:+${gid}`}`, inner);
      // With fewer digits, a folder would keep its set-id bits.
      if (mode !== undefined) await run('chmod', mode.toString(8).padStart(5, '0'), inner);
      await flush();
    },
  };
}

function entryOf(start: string, [below = '', kind = '', size, mode = '', uid, gid, ...rest]: string[]) {
  const [atime, mtime, ctime] = rest.slice(0, 3).map((seconds) => timeOf(Math.floor(Number(seconds) * 1000)));
  const path = posix.join(start, below);
  return {
    name: posix.basename(path) || '/',
    type: TYPES[kind] ?? 'unknown',
    path,
    size: Number(size),
    mode: Number.parseInt(mode, 8),
    uid: Number(uid),
    gid: Number(gid),
    atime,
    mtime,
    ctime,
    target: rest[3] || undefined,
  };
}

interface ContentCall extends E2bExchange {
  /** `op` is for the audit trail, which has what Sandpen's own routes would record. */
  at(path: string, op?: string): Promise<ReturnType<typeof fileIn>>;
}

function methodsOf(context: E2bContext): Record<string, (call: ContentCall) => Promise<void>> {
  return {
    async 'GET /dir'({ query, at, response, signal }) {
      const { path, depth } = check(Listing, query, 'query');
      const file = await at(path);
      if ((await file.require(path, true)).type !== 'directory')
        throw new SandpenError('invalid_request', `${path} is not a folder.`, 'Describe a file with getInfo().');
      await sendJson(response, 200, await file.list(depth), signal);
    },

    async 'POST /dir'({ query, at, response }) {
      const { path, force, ...metadata } = check(Making, query, 'query');
      const file = await at(path, 'file.mkdir');
      const existing = await file.existing();
      if (existing && !(force && existing.type === 'directory')) throw pathTaken(path);
      if (!force) await file.require(posix.dirname(path), true);
      await file.client.mkdir(file.inner);
      await file.change(metadata);
      sendWhole(response, 201, await file.describe());
    },

    async 'GET /file'(call) {
      const { path } = check(At, call.query, 'query');
      const { client, inner } = await call.at(path, 'file.read');
      await sendFile(call, path, await client.open(inner));
    },

    async 'PUT /file'({ query, at, request, response, signal }) {
      const { path, force, ...metadata } = check(Making, query, 'query');
      const file = await at(path, 'file.write');
      // The package promises to overwrite a file, and sends no `force` unless it is given one.
      const fields = { path: file.inner, mode: metadata.mode, exclusive: force === false };
      using writing = await file.client.guest.open('file.write', fields, signal);
      await writing.send(boundedUpload(context, chunksOf(request), request.headers), guestReplies.entry);
      await file.change(metadata);
      sendWhole(response, 201, await file.describe());
    },

    async 'GET /path'({ query, at, response }) {
      const file = await at(check(At, query, 'query').path);
      await file.require();
      sendWhole(response, 200, await file.describe());
    },

    async 'PATCH /path'({ query, at, request, response }) {
      const { path } = check(At, query, 'query');
      const metadata = check(Metadata, parseJson(await readText(request)));
      const file = await at(path, 'file.write');
      await file.require(path, true);
      await file.change(metadata);
      sendWhole(response, 200, await file.describe());
    },

    async 'DELETE /path'({ query, at, response, signal }) {
      const { path } = check(At, query, 'query');
      if (path === '/')
        throw new SandpenError('invalid_request', "A volume's top folder cannot be removed.", 'Use Volume.destroy().');
      const { client, inner, flush } = await at(path, 'file.remove');
      await client.guest.ask('file.remove', { path: inner, recursive: true }, guestReplies.done, signal);
      await flush();
      response.writeHead(204).end();
    },
  };
}

/** E2B's API for a volume's files, which takes the volume's token in place of a key. */
export function createVolumeContent(context: E2bContext): (exchange: E2bExchange) => Promise<void> {
  const { db, audit, tokens, volumes, keyWatch } = context;
  const methods = methodsOf(context);

  async function callerOf({ request }: E2bExchange, id: string): Promise<Caller> {
    const caller = await tokens.callerOf('volume', id, request.headers.authorization?.replace(/^Bearer /i, ''));
    if (caller) return caller;
    throw new SandpenError('unauthorized', "The volume's token is not valid.", 'Get one with Volume.connect().');
  }

  return async (exchange) => {
    const { request, signal } = exchange;
    const [, id = '', part] = CONTENT_PATH.exec(exchange.path) ?? [];
    const caller = await callerOf(exchange, id);
    const method = methods[`${request.method} ${part}`];
    if (!method) throw unsupported(`${request.method} ${exchange.path.slice(0, 200)}`);
    exchange.route = `e2b:/volumecontent/{id}${part}`;
    requireScopes(caller, [request.method === 'GET' ? 'storage:read' : 'storage:write']);
    whenOver(exchange, keyWatch.watch(caller.key_id, exchange));
    await method({
      ...exchange,
      async at(path, op) {
        const volume = await volumes.open(caller, id, signal);
        if (op) await audit(db, caller, op, id, { path });
        const inner = volume.pathOf(path);
        const followsLast = op === 'file.write' || op === 'file.mkdir' || op === 'file.read';
        await volume.requireInside(followsLast ? inner : posix.dirname(inner));
        return fileIn(volume, path, signal);
      },
    });
  };
}
