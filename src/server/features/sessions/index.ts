import type { Caller } from '../../platform/calls.js';
import type { BoxRow } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import { requireGrants } from '../../resources/auth/grants.js';
import type { Boxes } from '../../sandbox/boxes/index.js';
import { readBox, settingsOf } from '../../sandbox/boxes/rows.js';
import type { Target } from '../../sandbox/boxes/target.js';
import type { Execs } from '../../sandbox/execs/index.js';
import { type ConnectSession, createConnect } from './connect.js';
import { createEnding, type Ending } from './ending.js';
import { listen } from './events.js';
import { findSession, readSession, wrongState } from './rows.js';

export interface Sessions extends Ending {
  connect: ConnectSession;
  /** Unlike a box, a paused session does not wake for a command: its agent should know that time has passed. */
  target(caller: Caller, id: string): Promise<Target>;
}

export function createSessions(platform: Platform, boxes: Boxes, execs: Execs): Sessions {
  const { db } = platform;
  const ending = createEnding(platform, boxes, execs);
  listen(platform);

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
    connect: createConnect(platform, boxes, ending),
    async target(caller, id) {
      const { box_id, cwd } = await findSession(db, caller.org_id, id);
      await requireGrants(platform, caller, settingsOf(await readBox(db, box_id)));
      return { box_id, session_id: id, cwd, awake: () => awake(id, box_id) };
    },
  };
}
