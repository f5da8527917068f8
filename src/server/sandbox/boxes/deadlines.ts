import type { Deadline } from '../../../api/boxes.js';
import { type Actor, theServer } from '../../platform/calls.js';
import { msOf, timeOf } from '../../platform/core.js';
import type { BoxRow } from '../../platform/database/schema.js';
import { inBackground } from '../../platform/util/async.js';
import type { BoxContext } from './context.js';
import type { Converge } from './converge.js';
import type { Lifecycle } from './lifecycle.js';
import { BOXES_TOPIC, notRunning, readBox } from './rows.js';
import { NO_DEADLINE, transition } from './transitions.js';

const ASLEEP = { pause: 'paused', stop: 'stopped' } as const;

export function deadlineColumns(
  deadline: Deadline | null | undefined,
  now: number,
): Pick<BoxRow, 'deadline_at' | 'deadline_action'> {
  return deadline ? { deadline_at: now + msOf(deadline.after), deadline_action: deadline.action } : NO_DEADLINE;
}

/** Replaces the deadline of a box that runs. With `onlyLater`, a deadline that is later already stays. */
export function setDeadline(
  { db, clock, audit, notifier }: BoxContext,
  actor: Actor,
  id: string,
  deadline: Deadline | null,
  { onlyLater = false } = {},
): Promise<BoxRow> {
  const columns = deadlineColumns(deadline, clock.now());
  const takesDeadline = (box: BoxRow) =>
    box.deleted_at === null && (box.state === 'running' || box.state === 'starting');
  return db.transaction().execute(async (trx) => {
    const changed = await trx
      .updateTable('boxes')
      .set(columns)
      .where('id', '=', id)
      .where('state', 'in', ['running', 'starting'])
      .where('deleted_at', 'is', null)
      .$if(onlyLater, (query) =>
        query.where((box) => box('deadline_at', 'is', null).or('deadline_at', '<', columns.deadline_at)),
      )
      .returningAll()
      .executeTakeFirst();
    const box = changed ?? (await readBox(trx, id));
    if (!takesDeadline(box)) throw notRunning(box);
    await notifier.notify(trx, BOXES_TOPIC);
    if (changed)
      await audit(trx, actor, 'box.deadline', id, { at: timeOf(box.deadline_at), action: box.deadline_action });
    return box;
  });
}

/** Does what a deadline that has come asks for, unless it is moved first. */
export async function meetDeadline(
  context: BoxContext,
  { converge, lifecycle }: { converge: Converge; lifecycle: Lifecycle },
  box: BoxRow,
): Promise<void> {
  const action = box.deadline_action ?? 'delete';
  if (action === 'delete') return lifecycle.remove(theServer(box), box, 'deadline');
  // The next round will find it again, once the change that is under way has been made.
  if (box.lease_until !== null) return;
  const sleep = box.state === 'running' && { to: ASLEEP[action], by: [theServer(box), `box.${action}`] as const };
  if (await transition(context, box, { ...sleep, cause: 'deadline', columns: NO_DEADLINE }))
    inBackground(context, "meeting a box's deadline", converge(box.id));
}
