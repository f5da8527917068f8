import { requireGrants } from '../auth/grants.js';
import type { Boxes } from '../boxes/index.js';
import { readBox, settingsOf } from '../boxes/rows.js';
import type { Target } from '../boxes/target.js';
import type { Base } from '../events/index.js';
import type { Execs } from '../execs/index.js';
import type { BoxRow } from '../store/schema.js';
import type { Caller } from '../support/calls.js';
import { type ConnectSession, createConnect } from './connect.js';
import { createEnding, type Ending } from './ending.js';
import { listen } from './listeners.js';
import { findSession, readSession, wrongState } from './rows.js';

export interface Sessions extends Ending {
  connect: ConnectSession;
  /** Unlike a box, a paused session does not wake for a command: its agent should know that time has passed. */
  target(caller: Caller, id: string): Promise<Target>;
}

export function createSessions(base: Base, boxes: Boxes, execs: Execs): Sessions {
  const { db } = base;
  const ending = createEnding(base, boxes, execs);
  listen(base);

  async function awake(id: string, box_id: string): Promise<BoxRow> {
    for (;;) {
      await boxes.settled(box_id);
      const session = await readSession(db, id);
      if (session.state !== 'running' || session.ending) throw wrongState(session);
      const box = await boxes.touch(db, box_id);
      if (box) return box;
    }
  }

  return {
    ...ending,
    connect: createConnect(base, boxes, ending),
    async target(caller, id) {
      const { box_id, cwd } = await findSession(db, caller.org_id, id);
      await requireGrants(base, caller, settingsOf(await readBox(db, box_id)));
      return { box_id, session_id: id, cwd, awake: () => awake(id, box_id) };
    },
  };
}
