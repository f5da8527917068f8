import { SandpenError } from '../../../../api/errors.js';
import type { TerminalSize } from '../../../../api/execs.js';
import { TERMINAL_TYPES } from '../../../../api/terminal-terms.js';
import type { CreateTerminal, Readiness } from '../../../../api/terminals.js';
import { TMUX_PANE, TMUX_VARIABLES, tmuxOf } from '../../../../protocol/paths.js';
import type { Caller } from '../../../platform/calls.js';
import type { ExecRow } from '../../../platform/database/schema.js';
import { inBackground, repeat } from '../../../platform/util/async.js';
import { readBox, settingsOf } from '../../../sandbox/boxes/rows.js';
import type { Target } from '../../../sandbox/boxes/target.js';
import { PROGRAMS } from '../adapters/index.js';
import { Bell } from './bell.js';
import type { TerminalContext, TerminalParts } from './context.js';
import { TerminalController } from './controller.js';
import { recordTerminal } from './create.js';
import { commandsOf, finishKill } from './ending.js';
import { findCredential, imageHas, missingProgram } from './readiness.js';
import { execIdOf, findTerminal, progressOf, type Row, readTerminal, targetOf, watchTerminal } from './rows.js';
import { attendSleep } from './sleep.js';
import { afterTasks, type Order, wakeFor } from './typing.js';

const READY_MS = 30_000;
const ROUND_MS = 250;
/** A client that dies leaves its viewer behind, so the oldest make way. */
const MAX_VIEWERS = 8;

export interface Terminals {
  context: TerminalContext;
  create(caller: Caller, id: string, asked: CreateTerminal, signal: AbortSignal): Promise<Row>;
  /** For a caller who is about to act in it, and so with its box's reach. */
  use(caller: Caller, ref: string): Promise<Row>;
  target(caller: Caller, ref: string): Promise<Target>;
  attach(row: Row, order: Order, size: TerminalSize): Promise<ExecRow>;
  kill(caller: Caller, row: Row, signal: AbortSignal): Promise<void>;
  readiness(caller: Caller, workspace: string | undefined, signal: AbortSignal): Promise<Readiness[]>;
  run(): void;
}

export function createTerminals(parts: TerminalParts): Terminals {
  const context = { ...parts, bell: new Bell() };
  const { db, boxes, execs, workspaces, bell, clock, audit, serverId } = context;
  const leases = context.leases.on('terminals');
  /** Those that this server attends, each with the version that it is known to have seen. */
  const attended = new Map<string, number>();
  attendSleep(context);

  /** If it throws, the lease lapses and the terminal is taken up again. */
  async function attend(id: string): Promise<void> {
    if (attended.has(id)) return;
    attended.set(id, 0);
    using lease = leases.keep(id);
    const work = new TerminalController(context, lease.signal).attend(id).finally(() => attended.delete(id));
    await inBackground({ log: context.log, signal: lease.signal }, 'attending a terminal', work);
  }

  async function makeRound(): Promise<void> {
    for (const { id } of await leases.takeLapsed()) attend(id);
    if (attended.size === 0) return;
    const ours = db.selectFrom('terminals').select(['id', 'version']).where('lease_until', 'is not', null);
    for (const { id, version } of await ours.where('lease_owner', '=', serverId).execute()) {
      if (!attended.has(id) || attended.get(id) === version) continue;
      attended.set(id, version);
      bell.ring(id);
    }
  }

  async function use(caller: Caller, ref: string): Promise<Row> {
    const row = await findTerminal(db, caller.org_id, ref);
    if (caller.allow) await workspaces.requireReach(caller, settingsOf(await readBox(db, row.box_id)));
    return row;
  }

  async function kill(caller: Caller, { id }: Row, signal: AbortSignal): Promise<void> {
    const marking = db.updateTable('terminals').where('id', '=', id).where('killed_at', 'is', null);
    await marking
      .set((row) => ({ killed_at: clock.now(), version: row('version', '+', 1), ...leases.unlessTaken() }))
      .execute();
    await audit(db, caller, 'terminal.kill', id);
    using listener = bell.listen(id, signal);
    bell.ring(id);
    // Only its attendant can be sure that no start is under way.
    for (let row = await readTerminal(db, id); row; row = await readTerminal(db, id)) {
      if (row.lease_owner === serverId && !attended.has(id)) await finishKill(context, row, signal);
      else await listener.wait(ROUND_MS);
    }
  }

  return {
    context,
    use,
    kill,
    target: async (caller, ref) => targetOf(context, caller, await use(caller, ref)),

    async create(caller, id, asked, signal) {
      const row = await recordTerminal(context, { caller, id, asked, signal });
      if (leases.isOurs(row)) attend(id);
      const isAgent = PROGRAMS[row.type].tasks?.see !== undefined;
      if (asked.task && !isAgent) return afterTasks(context, row, signal);
      const isReady = (each: Row) => (asked.task ? each.heard > 0 : false) || progressOf(each).phase !== 'settling';
      return watchTerminal(context, row, { ms: READY_MS, signal }, isReady);
    },

    async attach(row, order, tty) {
      const isExited = progressOf(row).phase === 'exited';
      const commands = await commandsOf(db, row);
      // The last screen of a program that has exited can be looked at, for as long as tmux lives.
      const hasTmux = commands.some(({ id }) => id === execIdOf(row));
      const box = isExited && hasTmux ? await boxes.awake(order.actor, row.box_id) : await wakeFor(context, row, order);
      const stale = commands.filter(({ id }) => id !== execIdOf(row)).slice(MAX_VIEWERS - 1);
      await Promise.all(stale.map((exec) => execs.kill(exec, box, 0, order.signal)));
      const asked = {
        command: [...tmuxOf(row.id), 'attach-session', ...TMUX_PANE],
        env: TMUX_VARIABLES,
        tty,
        stdin: true,
        background: true,
      };
      return execs.start(order.actor, targetOf(context, order.actor, row), order.id, asked);
    },

    async readiness(caller, name, signal) {
      const place = name === undefined ? undefined : await workspaces.places.find(caller.org_id, name);
      const own = place ? await workspaces.secretsOf(place) : [];
      const inImage = await workspaces.inImage({ caller, signal }, place, (guest) =>
        Promise.all(TERMINAL_TYPES.map((type) => imageHas(guest, type, signal))),
      );
      const describe = async (type: Readiness['type'], index: number): Promise<Readiness> => {
        const found = inImage[index] || (await boxes.driver.host.canLend(PROGRAMS[type].program));
        const credential = await findCredential(context, caller.org_id, type, own).catch((error: unknown) =>
          error instanceof SandpenError ? error : Promise.reject(error),
        );
        const lacks = [!found && missingProgram(context, type), credential].filter(
          (each) => each instanceof SandpenError,
        );
        return { type, ready: lacks.length === 0, lacks: lacks.map(({ message, hint }) => ({ message, hint })) };
      };
      return Promise.all(TERMINAL_TYPES.map(describe));
    },

    run: () => void repeat(context, 'taking up terminals', ROUND_MS, makeRound),
  };
}
