import { readFile as readShipped } from 'node:fs/promises';
import type { dispatchRoutes } from '../../../api/dispatch.js';
import { LIMITS } from '../../../api/limits.js';
import type { Request, Terminals } from '../../features/agents/terminals/index.js';
import { queueTask, send } from '../../features/agents/terminals/input.js';
import {
  findTerminal,
  liveTerminals,
  monitorOf,
  presentTerminal,
  type Row,
  screenOf,
  watchTerminal,
} from '../../features/agents/terminals/rows.js';
import { readFile, writeFile } from '../../features/agents/workspaces/helper.js';
import { commit } from '../../features/agents/workspaces/history.js';
import { listRepos, treeOf } from '../../features/agents/workspaces/repos.js';
import type { Call, HandlersOf } from '../../platform/calls.js';
import { msOf } from '../../platform/core.js';
import { shipped } from '../../platform/util/files.js';

type Fields<Verb extends 'create' | 'send' | 'forward' | 'kill' | 'auto-commit'> = Call<`POST /api/${Verb}`>['body'];

const OK = { ok: true } as const;

export function dispatchHandlers(terminals: Terminals): HandlersOf<typeof dispatchRoutes> {
  const { context } = terminals;
  const { db, clock, places } = context;
  const find = ({ caller }: Request, session: string) => findTerminal(db, caller.org_id, session);
  const statusOf = (row: Row) => presentTerminal(row, clock.now()).status;

  async function create({ caller, identify, signal }: Request, asked: Fields<'create'>) {
    const { name, box_id } = await terminals.create(caller, (await identify('terminal')).id, asked, signal);
    return { ...OK, name, box_id };
  }

  async function type(call: Request, { session, ...sent }: Fields<'send'>) {
    await send(context, ...(await terminals.prepareInput(call, session, 'task')), sent);
    return OK;
  }

  async function forward(call: Request, { session, task }: Fields<'forward'>) {
    await queueTask(context, ...(await terminals.prepareInput(call, session, 'task')), task, true);
    return OK;
  }

  async function kill(call: Request, { session }: Fields<'kill'>) {
    await terminals.kill(call.caller, await find(call, session), call.signal);
    return OK;
  }

  async function autoCommit(call: Request, { workspace, message }: Fields<'auto-commit'>) {
    return { ...OK, ...(await commit(context, call, await places.find(call.caller.org_id, workspace), message)) };
  }

  return {
    'GET /api/create': (call) => create(call, call.query),
    'POST /api/create': (call) => create(call, call.body),
    'GET /api/send': (call) => type(call, call.query),
    'POST /api/send': (call) => type(call, call.body),
    'GET /api/forward': (call) => forward(call, call.query),
    'POST /api/forward': (call) => forward(call, call.body),
    'GET /api/kill': (call) => kill(call, call.query),
    'POST /api/kill': (call) => kill(call, call.body),
    'GET /api/auto-commit': (call) => autoCommit(call, call.query),
    'POST /api/auto-commit': (call) => autoCommit(call, call.body),

    async 'GET /api/sessions'({ caller }) {
      const rows = await liveTerminals(db).where('org_id', '=', caller.org_id).orderBy('id').execute();
      return rows.map((row) => {
        const { name, type, workdir, title, status, box_id } = presentTerminal(row, clock.now());
        return { name, type, workdir, title, status, box_id };
      });
    },

    async 'GET /api/session-monitor'(call) {
      const row = await find(call, call.query.session);
      const bounds = { ms: msOf(call.query.wait), signal: call.signal };
      return monitorOf(context, await watchTerminal(context, row, bounds, (each) => statusOf(each) !== 'running'));
    },

    'GET /api/capture': async (call) => screenOf(context, await find(call, call.query.session), LIMITS.scrollbackLines),

    async 'GET /api/workspaces'(call) {
      const all = await places.list(call.caller.org_id);
      const repos = await listRepos(context, call, all);
      return all.map(({ name, root }) => ({
        name,
        path: root,
        repos: repos.filter(({ path }) => path.startsWith(`${root}/`)),
      }));
    },

    'GET /api/workspace-repos': async (call) =>
      listRepos(context, call, [await places.find(call.caller.org_id, call.query.workspace)]),

    'GET /api/repo-tree': async (call) =>
      treeOf(context, call, await places.locate(call.caller.org_id, call.query.path)),

    'GET /api/workspace/{name}/file/{path}': (call) => readFile(context, call, call.params.name, call.params.path),

    async 'POST /api/workspace/{name}/file/{path}'(call) {
      const { size } = await writeFile(context, call, call.params.name, call.params.path);
      return { ...OK, size };
    },

    'GET /sandpen-dispatch-skill.md': async ({ origin }) => ({
      chunks: [(await readShipped(shipped('sandpen-dispatch-skill.md'), 'utf8')).replaceAll('{{url}}', () => origin)],
    }),
  };
}
