import type { BoxRow } from '../../../platform/database/schema.js';
import type { TerminalContext } from './context.js';
import { liveTerminals, presentTerminal } from './rows.js';
import { keepScreen } from './screens.js';

/** A box with a working terminal is not idle, and one that sleeps leaves its screens behind. */
export function attendSleep(context: TerminalContext): void {
  const { db, clock, boxes } = context;
  const terminalsIn = ({ id }: BoxRow) => liveTerminals(db).where('box_id', '=', id).execute();

  boxes.events.idle.on(async (box) =>
    (await terminalsIn(box)).some((row) => presentTerminal(row, clock.now()).status === 'running'),
  );
  boxes.events.sleeping.on(async (box) => {
    await Promise.all((await terminalsIn(box)).map((row) => keepScreen(context, row)));
  });
}
