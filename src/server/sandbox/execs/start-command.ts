import type { Platform } from '../../platform/index.js';
import { pause } from '../../platform/util/async.js';
import { newId } from '../../platform/util/ids.js';
import type { Boxes } from '../boxes/index.js';
import { settingsOf } from '../boxes/rows.js';
import type { Watch } from './monitor.js';
import { draftExec, insertExec, runningExecs } from './rows.js';

/** A box's start waits this long for its start command: enough for a short one to finish, while one that serves goes on. */
const HEAD_START_MS = 500;

/** An environment's command is recorded with each start of its box, so that no crash can come between the two. */
export function runStartCommands({ db, bus, clock, serverId, signal }: Platform, boxes: Boxes, watch: Watch): void {
  bus.on('box.changed', async (trx, { box, cause }) => {
    const command = cause === 'booted' && settingsOf(box).start;
    if (!command) return;
    const exec = draftExec(
      newId('exec'),
      { org_id: box.org_id, box_id: box.id },
      { command, detach: true, background: true },
      clock,
    );
    await insertExec.run(trx, { ...exec, server_id: serverId });
  });

  boxes.events.started.on(async (box) => {
    if (!settingsOf(box).start) return;
    const [exec] = await runningExecs(db).where('box_id', '=', box.id).orderBy('id').limit(1).execute();
    if (exec) await Promise.race([watch(exec, box).ended, pause(HEAD_START_MS, signal)]);
  });
}
