import type { Tty } from '../../../../api/execs.js';
import { LIMITS } from '../../../../api/limits.js';
import type { CreateTerminal, terminalRoutes } from '../../../../api/terminals.js';
import { TMUX_PANE, TMUX_VARIABLES, tmuxOf } from '../../../../protocol/paths.js';
import type { Call, Caller, HandlersOf } from '../../../platform/calls.js';
import { msOf } from '../../../platform/core.js';
import { fetchPage } from '../../../platform/database/paging.js';
import type { BoxRow, ExecRow } from '../../../platform/database/schema.js';
import { unlessTaken } from '../../../platform/leases.js';
import { inBackground, untilAborted } from '../../../platform/util/async.js';
import type { IdKind } from '../../../platform/util/ids.js';
import { requireGrants } from '../../../resources/auth/grants.js';
import { readBox, settingsOf } from '../../../sandbox/boxes/rows.js';
import { presentExec } from '../../../sandbox/execs/rows.js';
import { PROGRAMS } from '../adapters/index.js';
import { withWorkspaceGrants } from '../workspaces/box.js';
import type { TerminalContext } from './context.js';
import { TerminalController } from './controller.js';
import { readinessOf, recordTerminal } from './create.js';
import { afterTasks, type InputRequest, interrupt, queueTask, send, wakeFor } from './input.js';
import { commandsOf } from './launch.js';
import { AWAITING_PROMPT } from './progress.js';
import {
  execIdOf,
  findTerminal,
  liveTerminals,
  presentTerminal,
  progressOf,
  type Row,
  readTerminal,
  saveScreen,
  screenOf,
  targetOf,
  terminalTopic,
  watchTerminal,
} from './rows.js';
import { requireBoxAccess } from './site.js';

const READY_MS = 30_000;
/** A client that dies leaves its tmux viewer running, so the oldest viewers are ended beyond this many. */
const MAX_VIEWERS = 8;

/** tmux rounds colours to 256 for a viewer whose terminal it does not know to have them all. */
function featuresOf({ colorterm = '' }: Tty): string[] {
  return ['truecolor', '24bit'].includes(colorterm) ? ['-T', 'RGB'] : [];
}

export type Request = Pick<Call<'POST /v1/terminals'>, 'caller' | 'signal' | 'identify'>;
export type Terminals = ReturnType<typeof createTerminals>;

export function createTerminals(context: TerminalContext) {
  const { db, boxes, execs, notifier, clock, audit, serverId } = context;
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

  /** Finds a terminal to act in. Refuses a key that may not reach all the hosts that the terminal's box can. */
  async function use(caller: Caller, ref: string): Promise<Row> {
    const row = await findTerminal(db, caller.org_id, ref);
    if (row.workspace === null) await requireBoxAccess(context, caller, row.box_id);
    if (caller.allow)
      await requireGrants(context, withWorkspaceGrants(caller), settingsOf(await readBox(db, row.box_id)));
    return row;
  }

  async function kill(caller: Caller, { id }: Row, signal: AbortSignal): Promise<void> {
    const marking = db.updateTable('terminals').where('id', '=', id).where('killed_at', 'is', null);
    await marking
      .set((row) => ({
        killed_at: clock.now(),
        version: row('version', '+', 1),
        ...unlessTaken(jobs.fresh(), clock.now()),
      }))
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
    kill,
    target: async (caller: Caller, ref: string) => targetOf(context, caller, await use(caller, ref)),

    async create(caller: Caller, id: string, asked: CreateTerminal, signal: AbortSignal): Promise<Row> {
      const row = await recordTerminal(context, { caller, id, asked, signal });
      if (jobs.isOurs(row)) inBackground(context, 'controlling a terminal', control(row));
      const isAgent = PROGRAMS[row.type].tasks?.classifyScreen !== undefined;
      if (asked.task && !isAgent) return afterTasks(context, row, signal);
      const isReady = (each: Row) =>
        (Boolean(asked.task) && each.heard > 0) || progressOf(each).phase !== AWAITING_PROMPT;
      return watchTerminal(context, row, { ms: READY_MS, signal }, isReady);
    },

    async prepareInput({ caller, identify, signal }: Request, ref: string, kind: IdKind): Promise<[Row, InputRequest]> {
      return [await use(caller, ref), { actor: caller, id: (await identify(kind)).id, signal }];
    },

    async attach(row: Row, input: InputRequest, tty: Tty): Promise<ExecRow> {
      const isExited = progressOf(row).phase === 'exited';
      const commands = await commandsOf(db, row);
      // The last screen of a program that has exited can be looked at, for as long as tmux lives.
      const hasTmux = commands.some(({ id }) => id === execIdOf(row));
      const box = isExited && hasTmux ? await boxes.awake(input.actor, row.box_id) : await wakeFor(context, row, input);
      const stale = commands.filter(({ id }) => id !== execIdOf(row)).slice(MAX_VIEWERS - 1);
      await Promise.all(stale.map((exec) => execs.kill(exec, box, 0, input.signal)));
      const asked = {
        command: [...tmuxOf(row.id), ...featuresOf(tty), 'attach-session', ...TMUX_PANE],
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

type Named = Omit<Call<'DELETE /v1/terminals/{id}'>, 'query' | 'body'>;

export function terminalHandlers(terminals: Terminals): HandlersOf<typeof terminalRoutes> {
  const { context } = terminals;
  const { db, clock, webhooks } = context;
  const find = ({ caller, params }: Named) => findTerminal(db, caller.org_id, params.id);
  const present = (row: Row) => presentTerminal(row, clock.now());
  const prepareInput = (call: Named, kind: IdKind) => terminals.prepareInput(call, call.params.id, kind);

  return {
    'POST /v1/terminals': async ({ caller, body, identify, signal }) =>
      present(await terminals.create(caller, (await identify('terminal')).id, body, signal)),

    'GET /v1/terminals': ({ caller, query }) =>
      fetchPage(liveTerminals(db).where('org_id', '=', caller.org_id), query, present),

    async 'GET /v1/terminals/{id}'(call) {
      const bounds = { ms: msOf(call.query.wait), signal: call.signal };
      return present(
        await watchTerminal(context, await find(call), bounds, (row) => present(row).status !== 'running'),
      );
    },

    'GET /v1/terminals/{id}/screen': async (call) =>
      screenOf(context, await find(call), call.query.scrollback ? LIMITS.scrollbackLines : undefined),

    'POST /v1/terminals/{id}/send': async (call) =>
      present(await send(context, ...(await prepareInput(call, 'task')), call.body)),

    async 'POST /v1/terminals/{id}/forward'(call) {
      const { task } = call.body;
      const [row, input] = await prepareInput(call, 'task');
      return present(await (task ? queueTask(context, row, input, task, true) : interrupt(context, row, input)));
    },

    'POST /v1/terminals/{id}/attach': async (call) =>
      presentExec(await terminals.attach(...(await prepareInput(call, 'exec')), call.body)),

    'DELETE /v1/terminals/{id}': async (call) => terminals.kill(call.caller, await find(call), call.signal),

    'GET /v1/terminal-types': async ({ caller, query, signal }) => ({
      items: await readinessOf(context, { caller, signal }, query.workspace),
      next_cursor: null,
    }),

    'GET /v1/webhook-secret': async ({ caller }) => ({ secret: await webhooks.secrets.of(caller.org_id) }),
    'POST /v1/webhook-secret': async ({ caller }) => ({ secret: await webhooks.secrets.rotate(caller) }),
  };
}
