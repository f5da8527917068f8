import { Readable } from 'node:stream';
import { ignore } from '../../../api/errors.js';
import type { Exec, execRoutes, OutputEvent } from '../../../api/execs.js';
import type { serviceRoutes } from '../../../api/service.js';
import { encodeMessage, FRAMES_MEDIA_TYPE, frameHeader } from '../../../protocol/frames.js';
import { type GuestRequests, guestReplies } from '../../../protocol/guest.js';
import type { Call, Download, HandlersOf } from '../../platform/calls.js';
import { fetchPage } from '../../platform/database/paging.js';
import type { BoxRow, ExecRow } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import { withRetries } from '../../platform/util/async.js';
import type { Boxes, FindTarget, Target } from '../boxes/index.js';
import { readBox } from '../boxes/rows.js';
import { collectResult } from './buffered.js';
import { FirstOutput } from './first-output.js';
import type { Execs } from './index.js';
import { execsOf, findExec, presentExec, readExec } from './rows.js';

type OfExec = Pick<Call<'GET /v1/{holder}/{id}/execs/{exec}'>, 'caller' | 'params' | 'signal'>;

async function* asLines(events: AsyncIterable<OutputEvent>): AsyncGenerator<string> {
  for await (const event of events) {
    const line = 'data' in event ? { ...event, data: Buffer.from(event.data).toString('base64') } : event;
    yield `${JSON.stringify(line)}\n`;
  }
}

async function* asFrames(events: AsyncIterable<OutputEvent>): AsyncGenerator<Uint8Array> {
  for await (const event of events) {
    if ('data' in event) yield frameHeader(event.type, event.data.length);
    yield 'data' in event ? event.data : encodeMessage(event);
  }
}

async function* withFirstOutput(exec: Exec, first: FirstOutput): AsyncGenerator<Uint8Array> {
  yield encodeMessage(exec);
  yield* asFrames(first.events());
}

/** Lines of JSON suit curl. The SDK asks for frames, which cost no encoding. */
function encodeOutput(events: AsyncIterable<OutputEvent>, accept = ''): Download {
  return accept.includes(FRAMES_MEDIA_TYPE)
    ? { type: FRAMES_MEDIA_TYPE, chunks: asFrames(events) }
    : { chunks: asLines(events) };
}

export function execHandlers(
  platform: Platform,
  boxes: Boxes,
  execs: Execs,
  findTarget: FindTarget,
): HandlersOf<typeof execRoutes & typeof serviceRoutes> {
  const { db, audit } = platform;

  async function find(call: OfExec): Promise<{ target: Target; exec: ExecRow }> {
    const target = await findTarget(call);
    return { target, exec: await findExec(db, target, call.params.exec) };
  }

  /** A signal or a resize for a command that has ended is no error, since the caller races with its end. */
  async function tell<Op extends 'exec.signal' | 'exec.resize'>(call: OfExec, op: Op, fields: GuestRequests[Op]) {
    const { target, exec } = await find(call);
    if (exec.ended_at !== null) return;
    const ask = async () => boxes.guestOf(await target.awake()).ask(op, fields, guestReplies.done, call.signal);
    await withRetries(call.signal, ask).catch(ignore('not_found'));
  }

  /** Only the connecting is tried again, since `input` can be read only once. */
  async function feed(
    findBox: () => Promise<BoxRow>,
    request: GuestRequests['exec.stdin'],
    input: AsyncIterable<Uint8Array>,
    signal: AbortSignal,
  ) {
    const open = async () => boxes.guestOf(await findBox()).open('exec.stdin', request, signal);
    using guestCall = await withRetries(signal, open);
    return await guestCall.send(input, guestReplies.stdin).catch(ignore('not_found'));
  }

  return {
    async 'POST /v1/{holder}/{id}/exec'(call) {
      const { caller, signal } = call;
      const { stdin, encoding, ...launch } = call.body;
      const target = await findTarget(call);
      const { id } = await call.identify('exec');
      const exec = await execs.start(caller, target, id, { ...launch, stdin: stdin !== undefined, detach: true });
      if (stdin !== undefined && exec.ended_at === null) {
        // The input is all here, so it is delivered even if the client leaves.
        const input = Readable.from([Buffer.from(stdin, encoding)]);
        await feed(() => readBox(db, exec.box_id), { id, offset: 0, close: true }, input, platform.signal);
      }
      return collectResult(execs, await execs.wait(exec, signal), encoding, signal);
    },

    async 'POST /v1/{holder}/{id}/execs'(call) {
      const target = await findTarget(call);
      const { id } = await call.identify('exec');
      const takesOutput = !call.body.detach && call.headers.accept?.includes(FRAMES_MEDIA_TYPE);
      const first = takesOutput ? new FirstOutput() : undefined;
      const exec = presentExec(await execs.start(call.caller, target, id, call.body, first));
      return first ? { type: FRAMES_MEDIA_TYPE, chunks: withFirstOutput(exec, first) } : exec;
    },

    async 'POST /v1/{holder}/{id}/service'(call) {
      const target = await findTarget(call);
      // A session decides whether its box may wake. A box that has failed may be given new lines to start with.
      if (target.session_id) await target.awake();
      await execs.restartService(call.caller, target.box_id, (await call.identify('exec')).id, call.body);
    },

    async 'GET /v1/{holder}/{id}/execs'(call) {
      const all = execsOf(db, await findTarget(call));
      return fetchPage(call.query.state ? all.where('state', '=', call.query.state) : all, call.query, presentExec);
    },

    async 'GET /v1/{holder}/{id}/execs/{exec}'(call) {
      const { exec } = await find(call);
      if (call.query.wait && exec.ended_at === null) {
        // Release output back-pressure first: the caller is not reading, so the command would deadlock.
        const guest = boxes.guestOf(await readBox(db, exec.box_id));
        const unhold = () => guest.ask('exec.unhold', { id: exec.id }, guestReplies.done, call.signal);
        withRetries(call.signal, unhold).catch(() => {});
      }
      return presentExec(call.query.wait ? await execs.wait(exec, call.signal) : exec);
    },

    async 'GET /v1/{holder}/{id}/execs/{exec}/output'(call) {
      const { exec } = await find(call);
      const events = await execs.read(exec, { ...call.query, transient: call.transient, signal: call.signal });
      return encodeOutput(events, call.headers.accept);
    },

    async 'POST /v1/{holder}/{id}/execs/{exec}/stdin'(call) {
      const { offset } = call.query;
      const { target, exec } = await find(call);
      const closed = { offset: offset ?? 0, open: false };
      if (exec.ended_at !== null) return closed;
      return (await feed(() => target.awake(), { ...call.query, id: exec.id }, call.upload, call.signal)) ?? closed;
    },

    'POST /v1/{holder}/{id}/execs/{exec}/signal': async (call) =>
      tell(call, 'exec.signal', { ...call.body, id: call.params.exec, token: (await call.identify('request')).id }),

    'POST /v1/{holder}/{id}/execs/{exec}/resize': (call) =>
      tell(call, 'exec.resize', { id: call.params.exec, size: call.body }),

    async 'POST /v1/{holder}/{id}/execs/{exec}/kill'(call) {
      const { target, exec } = await find(call);
      if (exec.ended_at !== null) return presentExec(exec);
      const box = await target.awake();
      await audit(db, call.caller, 'exec.kill', exec.id, { box_id: box.id });
      return presentExec(await execs.kill(await readExec(db, exec.id), box, call.body.grace, call.signal));
    },
  };
}
