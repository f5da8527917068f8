import { hasCode } from '../../contract/errors.js';
import type { OutputEvent } from '../../contract/execs.js';
import { guestReplies } from '../../contract/guest.js';
import { LIMITS } from '../../contract/limits.js';
import type { Boxes } from '../boxes/index.js';
import { notRunning, readBox } from '../boxes/rows.js';
import type { BoxRow, ExecRow } from '../store/schema.js';
import type { Core } from '../support/core.js';
import { untilAborted } from '../support/tasks.js';
import { readTail } from './ending.js';
import type { Watch } from './monitor.js';
import { presentExec, readExec } from './rows.js';

interface Reading {
  offset: number;
  follow: boolean;
  signal: AbortSignal;
}

/** Each byte from the offset once, a `gap` for any that are no longer kept, and then `end`. It wakes no box. */
export type ReadOutput = (exec: ExecRow, reading: Reading) => Promise<AsyncGenerator<OutputEvent>>;

export function createReadOutput({ db }: Core, boxes: Boxes, watch: Watch): ReadOutput {
  async function* fromGuest(exec: ExecRow, box: BoxRow, reading: Reading): AsyncGenerator<OutputEvent> {
    const { offset, follow, signal } = reading;
    using _ = boxes.hold(box.id);
    await untilAborted(watch(exec).started, signal);
    using conversation = await boxes.guestOf(box).open('exec.read', { id: exec.id, offset, follow }, signal);
    for (let frames = conversation.receive(guestReplies.skipOrDone); ; ) {
      const { done, value } = await frames.next();
      const from = reading.offset;
      if (!done) {
        reading.offset += value.data.length;
        yield { type: value.kind, offset: from, data: value.data };
        continue;
      }
      if (value.skip === undefined) return;
      reading.offset = value.skip > from ? value.skip : await conversation.reject();
      yield { type: 'gap', offset: from, bytes: reading.offset - from };
      frames = conversation.receive(guestReplies.skipOrDone);
    }
  }

  async function* fromTail(exec: ExecRow, from: number): AsyncGenerator<OutputEvent> {
    const total = exec.output_bytes ?? 0;
    if (from >= total) return;
    const tail = await readTail(db, exec.id);
    let offset = tail.reduce((start, { data }) => start - data.length, total);
    if (from < offset) yield { type: 'gap', offset: from, bytes: offset - from };
    for (const { kind, data } of tail) {
      const seen = Math.max(0, from - offset);
      if (seen < data.length) yield { type: kind, offset: offset + seen, data: data.subarray(seen) };
      offset += data.length;
    }
  }

  async function* read(first: ExecRow, box: BoxRow | undefined, reading: Reading): AsyncGenerator<OutputEvent> {
    let exec = first;
    try {
      if (box) yield* fromGuest(exec, box, reading);
    } catch (error) {
      // The guest lets go of a command once its end is stored, and so does a box that ends.
      if (!hasCode(error, 'not_found', 'wrong_state')) throw error;
      exec = await readExec(db, exec.id);
    }
    if (reading.follow) exec = await untilAborted(watch(exec).ended, reading.signal);
    yield* fromTail(exec, reading.offset);
    yield { type: 'end', exec: presentExec(exec) };
  }

  return async (exec, reading) => {
    const running = exec.ended_at === null;
    if (!running && (exec.output_bytes ?? 0) - reading.offset <= LIMITS.tailBytes) {
      return read(exec, undefined, { ...reading });
    }
    const box = await readBox(db, exec.box_id);
    if (running && box.state === 'paused' && !reading.follow) throw notRunning(box);
    const answers = running || (box.state === 'running' && box.deleted_at === null);
    return read(exec, answers ? box : undefined, { ...reading });
  };
}
