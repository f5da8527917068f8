import { posix } from 'node:path';
import type { z } from 'zod';
import { ignore } from '../../../api/errors.js';
import type { fileRoutes } from '../../../api/files.js';
import { type GuestOp, type GuestRequests, guestReplies } from '../../../protocol/guest.js';
import { pathTaken } from '../../../protocol/place.js';
import { asLines, type Call, type Download, type HandlersOf } from '../../platform/calls.js';
import type { Platform } from '../../platform/index.js';
import type { GuestCall } from '../boxes/guest-client.js';
import type { Boxes, FindTarget, Target } from '../boxes/index.js';
import { boundedUpload } from './uploads.js';
import { fileEvents } from './watch.js';

type FileOp = Extract<GuestOp, `${'file' | 'archive'}.${string}`>;
type FileCall = Omit<Call<'GET /v1/{holder}/{id}/files/stat'>, 'query' | 'body'>;

const UNAUDITED: FileOp[] = ['file.list', 'file.stat', 'file.watch'];

/** The paths of a request whose links are followed. Of a link that is moved, removed or described, only its folder's are. */
function followedBy(op: FileOp, { path, to, follow }: { path: string; to?: string; follow?: boolean }): string[] {
  const isOfLink = op === 'file.move' || op === 'file.remove' || follow === false;
  return [isOfLink ? posix.dirname(path) : path, ...(to === undefined ? [] : [to])];
}

export function fileHandlers(platform: Platform, boxes: Boxes, findTarget: FindTarget): HandlersOf<typeof fileRoutes> {
  const { db, audit, settings } = platform;

  /** A volume's helper box lasts for one call, so that call's target is found only once. */
  const targets = new WeakMap<AbortSignal, Promise<Target>>();
  function targetOf(call: FileCall): Promise<Target> {
    const target = targets.get(call.signal) ?? findTarget(call);
    targets.set(call.signal, target);
    return target;
  }

  /** The box stays awake for as long as the call lasts. */
  async function open<Op extends FileOp>(call: FileCall, op: Op, fields: GuestRequests[Op]): Promise<GuestCall> {
    const target = await targetOf(call);
    const box = await target.awake();
    boxes.holdUntil(box.id, call.signal);

    const pathsBy = (resolve: (path: string) => string) => ({
      path: resolve(fields.path),
      ...('to' in fields && { to: resolve(fields.to) }),
    });
    const { volume, cwd } = target;
    const paths = pathsBy((path) => posix.resolve(cwd, path));
    if (!UNAUDITED.includes(op)) await audit(db, call.caller, op, volume?.id ?? box.id, paths);
    const inBox = volume ? pathsBy(volume.pathOf) : paths;
    if (volume) for (const path of followedBy(op, { ...fields, ...inBox })) await volume.requireInside(path);
    return boxes.guestOf(box).open(op, { ...fields, ...inBox }, call.signal);
  }

  /** For `.catch()`. A volume's user knows nothing of its helper box. */
  const explainTo = (call: FileCall) => async (error: unknown) => {
    throw (await targetOf(call)).volume?.explain(error) ?? error;
  };

  async function ask<Op extends FileOp, Reply extends z.ZodType>(
    call: FileCall,
    op: Op,
    fields: GuestRequests[Op],
    reply: Reply,
  ) {
    using guestCall = await open(call, op, fields);
    const answer = await guestCall.expect(reply).catch(explainTo(call));
    if (!UNAUDITED.includes(op)) await (await targetOf(call)).volume?.flush();
    return answer;
  }

  async function upload<Op extends FileOp, Reply extends z.ZodType>(
    call: FileCall,
    op: Op,
    fields: GuestRequests[Op],
    reply: Reply,
  ) {
    const content = boundedUpload({ settings, boxes }, call.upload, call.headers);
    using guestCall = await open(call, op, fields);
    const answer = await guestCall.send(content, reply).catch(explainTo(call));
    await (await targetOf(call)).volume?.flush();
    return answer;
  }

  async function download(call: FileCall, op: 'file.read' | 'archive.read', path: string): Promise<Download> {
    const guestCall = await open(call, op, { path });
    await guestCall.expect(guestReplies.done).catch(explainTo(call));
    async function* chunks(): AsyncGenerator<Uint8Array> {
      for await (const { data } of guestCall.receive(guestReplies.done, { transient: call.transient })) yield data;
    }
    return { chunks: chunks() };
  }

  const { done, entry, entries } = guestReplies;

  /** For a version 1 guest, which lacks `exclusive`. A guest places a file once its upload ends, so this checks just before. */
  async function* unlessTaken(call: FileCall, path: string): AsyncGenerator<Uint8Array> {
    yield* call.upload;
    if (await ask(call, 'file.stat', { path, follow: false }, entry).catch(ignore('not_found'))) throw pathTaken(path);
  }

  return {
    'GET /v1/{holder}/{id}/files': (call) => ask(call, 'file.list', call.query, entries),
    'GET /v1/{holder}/{id}/files/stat': (call) => ask(call, 'file.stat', call.query, entry),
    'GET /v1/{holder}/{id}/files/watch': async (call) => ({
      chunks: asLines(await fileEvents(await open(call, 'file.watch', call.query))),
    }),
    'GET /v1/{holder}/{id}/files/content': (call) => download(call, 'file.read', call.query.path),
    async 'PUT /v1/{holder}/{id}/files/content'(call) {
      const { exclusive, ...fields } = call.query;
      const guest = exclusive && boxes.guestOf(await (await targetOf(call)).awake());
      if (guest && !(await guest.supports('file.write', call.query, call.signal)))
        return upload({ ...call, upload: unlessTaken(call, fields.path) }, 'file.write', fields, entry);
      return upload(call, 'file.write', call.query, entry);
    },
    'GET /v1/{holder}/{id}/files/archive': (call) => download(call, 'archive.read', call.query.path),
    async 'PUT /v1/{holder}/{id}/files/archive'(call) {
      await upload(call, 'archive.write', call.query, done);
    },
    async 'POST /v1/{holder}/{id}/files/mkdir'(call) {
      await ask(call, 'file.mkdir', call.body, done);
    },
    async 'POST /v1/{holder}/{id}/files/move'(call) {
      await ask(call, 'file.move', { ...call.body, token: (await call.identify('request')).id }, done);
    },
    async 'DELETE /v1/{holder}/{id}/files'(call) {
      await ask(call, 'file.remove', call.query, done);
    },
  };
}
