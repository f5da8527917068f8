import type { TerminalSize } from '../../../../api/execs.js';
import type { CreateTerminal } from '../../../../api/terminals.js';
import { TMUX_PANE, TMUX_VARIABLES, tmuxOf } from '../../../../protocol/paths.js';
import type { Caller } from '../../../platform/calls.js';
import type { BoxRow, ExecRow } from '../../../platform/database/schema.js';
import { inBackground, untilAborted } from '../../../platform/util/async.js';
import { readBox, settingsOf } from '../../../sandbox/boxes/rows.js';
import type { Target } from '../../../sandbox/boxes/target.js';
import { PROGRAMS } from '../adapters/index.js';
import type { TerminalContext } from './context.js';
import { TerminalController } from './controller.js';
import { recordTerminal } from './create.js';
import { afterTasks, type InputRequest, wakeFor } from './input.js';
import { commandsOf } from './kill.js';
import { AWAITING_PROMPT } from './progress.js';
import {
  execIdOf,
  findTerminal,
  liveTerminals,
  presentTerminal,
  progressOf,
  type Row,
  readTerminal,
  targetOf,
  terminalTopic,
  watchTerminal,
} from './rows.js';
import { saveScreen } from './screens.js';

const READY_MS = 30_000;
/** A client that dies leaves its tmux viewer running, so the oldest viewers are ended beyond this many. */
const MAX_VIEWERS = 8;

export interface Terminals {
  context: TerminalContext;
  create(caller: Caller, id: string, asked: CreateTerminal, signal: AbortSignal): Promise<Row>;
  /** Finds a terminal to act in. Refuses a key that may not reach all the hosts that the terminal's box can. */
  use(caller: Caller, ref: string): Promise<Row>;
  target(caller: Caller, ref: string): Promise<Target>;
  attach(row: Row, input: InputRequest, size: TerminalSize): Promise<ExecRow>;
  kill(caller: Caller, row: Row, signal: AbortSignal): Promise<void>;
  run(): void;
}

export function createTerminals(context: TerminalContext): Terminals {
  const { db, boxes, execs, workspaces, notifier, clock, audit, serverId } = context;
  const jobs = context.jobs('terminals');
  const control = (row: Row) =>
    jobs.run({ ...row, screen: null }, (_, { signal }) => new TerminalController(context, signal).run(row));
  const terminalsIn = ({ id }: BoxRow) => liveTerminals(db).where('box_id', '=', id).execute();

  // A box with a working terminal is not idle.
  boxes.events.idle.on(async (box) =>
    (await terminalsIn(box)).some((row) => presentTerminal(row, clock.now()).status === 'running'),
  );
  boxes.events.sleeping.on(async (box) => {
    await Promise.all((await terminalsIn(box)).map((row) => saveScreen(context, box, row)));
  });

  async function use(caller: Caller, ref: string): Promise<Row> {
    const row = await findTerminal(db, caller.org_id, ref);
    if (caller.allow) await workspaces.requireReach(caller, settingsOf(await readBox(db, row.box_id)));
    return row;
  }

  async function kill(caller: Caller, { id }: Row, signal: AbortSignal): Promise<void> {
    const marking = db.updateTable('terminals').where('id', '=', id).where('killed_at', 'is', null);
    await marking
      .set((row) => ({ killed_at: clock.now(), version: row('version', '+', 1), ...jobs.unlessTaken() }))
      .execute();
    await audit(db, caller, 'terminal.kill', id);
    await notifier.notify(db, terminalTopic(id));
    // The lease's holder finishes the kill, since only it can rule out a race with the terminal's start.
    using changes = notifier.subscribe([terminalTopic(id)], signal);
    for (let row = await readTerminal(db, id); row; row = await readTerminal(db, id)) {
      if (row.lease_owner === serverId) await untilAborted(control(row), signal);
      else await changes.wait();
    }
  }

  return {
    context,
    use,
    kill,
    target: async (caller, ref) => targetOf(context, caller, await use(caller, ref)),

    async create(caller, id, asked, signal) {
      const row = await recordTerminal(context, { caller, id, asked, signal });
      if (jobs.isOurs(row)) inBackground(context, 'controlling a terminal', control(row));
      const isAgent = PROGRAMS[row.type].tasks?.classifyScreen !== undefined;
      if (asked.task && !isAgent) return afterTasks(context, row, signal);
      const isReady = (each: Row) =>
        (Boolean(asked.task) && each.heard > 0) || progressOf(each).phase !== AWAITING_PROMPT;
      return watchTerminal(context, row, { ms: READY_MS, signal }, isReady);
    },

    async attach(row, input, tty) {
      const isExited = progressOf(row).phase === 'exited';
      const commands = await commandsOf(db, row);
      // The last screen of a program that has exited can be looked at, for as long as tmux lives.
      const hasTmux = commands.some(({ id }) => id === execIdOf(row));
      const box = isExited && hasTmux ? await boxes.awake(input.actor, row.box_id) : await wakeFor(context, row, input);
      const stale = commands.filter(({ id }) => id !== execIdOf(row)).slice(MAX_VIEWERS - 1);
      await Promise.all(stale.map((exec) => execs.kill(exec, box, 0, input.signal)));
      const asked = {
        command: [...tmuxOf(row.id), 'attach-session', ...TMUX_PANE],
        env: TMUX_VARIABLES,
        tty,
        stdin: true,
        background: true,
      };
      return execs.start(input.actor, targetOf(context, input.actor, row), input.id, asked);
    },

    run: () => jobs.watch(control),
  };
}
