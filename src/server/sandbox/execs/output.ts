import { hasCode } from '../../../api/errors.js';
import type { OutputEvent } from '../../../api/execs.js';
import { LIMITS } from '../../../api/limits.js';
import { guestReplies } from '../../../protocol/guest.js';
import type { Core } from '../../platform/core.js';
import type { BoxRow, ExecRow } from '../../platform/database/schema.js';
import { mayPass, pause, RETRY_WAITS_MS, untilAborted } from '../../platform/util/async.js';
import type { Boxes } from '../boxes/index.js';
import { isUp, readBox } from '../boxes/rows.js';
import type { Watch } from './monitor.js';
import { presentExec, readExec } from './rows.js';
import { type ExecWithTail, readTail, type Tail } from './tails.js';

interface Reading {
  offset: number;
  follow: boolean;
  /** This reader will not reconnect, so once it drops, the command is under no back-pressure for it. */
  once?: boolean;
  /** Each event's data is valid only until the next is asked for, which is quicker. */
  transient?: boolean;
  signal: AbortSignal;
}

/** Each byte from the offset once, a `gap` for any that are no longer kept, and then `end`. It wakes no box. */
type ReadOutput = (exec: ExecRow, reading: Reading) => Promise<AsyncGenerator<OutputEvent>>;

export function createReadOutput({ db }: Core, boxes: Boxes, watch: Watch): ReadOutput {
  async function* fromGuest(exec: ExecRow, box: BoxRow, reading: Reading): AsyncGenerator<OutputEvent> {
    const { offset, follow, once, transient, signal } = reading;
    using _ = boxes.hold(box.id);
    await untilAborted(watch(exec).started, signal);
    using guestCall = await boxes.guestOf(box).open('exec.read', { id: exec.id, offset, follow, once }, signal);
    const receive = () => guestCall.receive(guestReplies.skipOrDone, { transient });
    for (let frames = receive(); ; ) {
      const { done, value } = await frames.next();
      const from = reading.offset;
      if (!done) {
        reading.offset += value.data.length;
        yield { type: value.kind, offset: from, data: value.data };
        continue;
      }
      if (value.skip === undefined) return;
      reading.offset = value.skip > from ? value.skip : await guestCall.reject();
      yield { type: 'gap', offset: from, bytes: reading.offset - from, paused: false };
      frames = receive();
    }
  }

  async function* read(first: ExecWithTail, reading: Reading): AsyncGenerator<OutputEvent> {
    let exec = first;
    const running = exec.ended_at === null;
    const stored = !running && isInTail(exec, reading) ? await readTail(db, exec) : undefined;
    if (stored && stored.start <= reading.offset) {
      yield* fromTail(stored, reading, false);
      return yield { type: 'end', exec: presentExec(exec) };
    }

    const box = await readBox(db, exec.box_id);
    const paused = isUp(box) && box.state === 'paused';
    const waits = paused && reading.follow && running;
    // Send a follower the tail that was saved at the pause. If it is too far behind for that, it waits for the guest, to avoid a gap.
    if (waits && isInTail(exec, reading)) yield* fromTail(await readTail(db, exec), reading, paused);
    try {
      if (isUp(box) && (waits || !paused)) {
        yield* fromGuest(exec, box, reading);
        // The command may have ended since, and its tail would then show a gap for bytes that the guest still has.
        if (running && !reading.follow) return yield { type: 'end', exec: presentExec(exec) };
      } else if (!isUp(box) && running) exec = await readExec(db, exec.id);
    } catch (error) {
      // The guest forgets a command some time after its end is stored, and when its box stops. The stored tail is then all there is.
      if (!hasCode(error, 'not_found', 'wrong_state')) throw error;
      if (running) exec = await readExec(db, exec.id);
    }
    if (reading.follow) exec = await untilAborted(watch(exec).ended, reading.signal);
    // Only for a long output does a gap say that waking the box would fill it. The guest keeps a short one only briefly.
    const inBox = paused && !waits && (exec.output_bytes ?? 0) > LIMITS.tailBytes;
    yield* fromTail(await readTail(db, exec), reading, inBox);
    yield { type: 'end', exec: presentExec(exec) };
  }

  /** As `withRetries`, for a stream: it resumes from the same offset, and progress resets the count of attempts. */
  async function* resuming(exec: ExecWithTail, reading: Reading): AsyncGenerator<OutputEvent> {
    for (let failures = 0; ; failures++) {
      const before = reading.offset;
      try {
        return yield* read(failures === 0 || exec.tail ? exec : await readExec(db, exec.id), reading);
      } catch (error) {
        if (reading.offset > before) failures = 0;
        const ms = RETRY_WAITS_MS[failures];
        if (ms === undefined || reading.signal.aborted || !mayPass(error)) throw error;
        await pause(ms, reading.signal);
      }
    }
  }

  return async (exec, reading) => resuming(exec, { ...reading });
}

function* fromTail({ frames, start, end }: Tail, reading: Reading, paused: boolean): Generator<OutputEvent> {
  const from = reading.offset;
  if (from < start) yield { type: 'gap', offset: from, bytes: start - from, paused };
  let offset = start;
  for (const { kind, data } of frames) {
    const seen = Math.max(0, from - offset);
    if (seen < data.length) yield { type: kind, offset: offset + seen, data: data.subarray(seen) };
    offset += data.length;
  }
  reading.offset = Math.max(from, end);
}

function isInTail({ output_bytes }: ExecRow, { offset }: Reading): boolean {
  return (output_bytes ?? 0) - offset <= LIMITS.tailBytes;
}
