import { z } from 'zod';
import { Duration, text } from './fields.js';
import type { Route } from './route.js';
import { CreateTerminal, Screen, Send, Task, Terminal } from './terminals.js';
import { AtFolder, Commit, CommitRequest, Repo, RepoTree } from './workspaces.js';

const Monitor = Terminal.pick({ name: true, status: true, duration: true, exit_code: true, result: true, error: true })
  .extend({ output: z.string().describe('The last 20 lines.') })
  .meta({ id: 'Monitor' });
export type Monitor = z.output<typeof Monitor>;

const Summary = Terminal.pick({ name: true, type: true, workdir: true, title: true, status: true, box_id: true });
const session = text(200).describe("A terminal's name.");
const workspace = text(200);
const Ok = z.object({ ok: z.literal(true) });

const read = { access: 'terminals:read', dispatch: true } as const;
const write = { access: 'terminals:write', dispatch: true } as const;

/** A route that changes something takes its fields in a GET's query, or in a POST's body. */
function both<Path extends string, Fields extends z.ZodObject, Reply extends z.ZodType>(
  path: Path,
  summary: string,
  fields: Fields,
  reply: Reply,
) {
  const get = { summary, ...write, query: fields, reply };
  const post = { summary, ...write, body: fields, reply, idempotent: true as const };
  type Pair = Record<`GET ${Path}`, typeof get> & Record<`POST ${Path}`, typeof post>;
  return { [`GET ${path}`]: get, [`POST ${path}`]: post } as Pair;
}

/** Terminals and workspaces, in a form made for curl. */
export const dispatchRoutes = {
  'GET /api/sessions': { summary: 'List terminals, oldest first', ...read, reply: z.array(Summary) },
  ...both('/api/create', 'Start a terminal', CreateTerminal, Ok.extend({ name: z.string(), box_id: z.string() })),
  'GET /api/session-monitor': {
    summary: "A terminal's status, last lines and result",
    ...read,
    query: z.strictObject({ session, wait: Duration.default(0).describe('How long to wait while it is `running`.') }),
    reply: Monitor,
  },
  'GET /api/capture': {
    summary: 'The screen and scrollback',
    ...read,
    query: z.strictObject({ session }),
    reply: Screen,
  },
  ...both('/api/send', 'Send a task, text or keys', Send.extend({ session }), Ok),
  ...both('/api/forward', 'Interrupt the current work, then send a task', z.strictObject({ session, task: Task }), Ok),
  ...both('/api/kill', 'End a terminal and all that it started', z.strictObject({ session }), Ok),
  'GET /api/workspaces': {
    summary: 'List workspaces, with their repos',
    ...read,
    reply: z.array(z.object({ name: z.string(), path: z.string(), repos: z.array(Repo) })),
  },
  'GET /api/workspace-repos': {
    summary: "List a workspace's repos",
    ...read,
    query: z.strictObject({ workspace }),
    reply: z.array(Repo),
  },
  'GET /api/repo-tree': { summary: "A repo's files, with their git status", ...read, query: AtFolder, reply: RepoTree },
  'GET /api/workspace/{name}/file/{path}': {
    summary: "Read a workspace's file",
    ...read,
    download: 'application/octet-stream',
  },
  'POST /api/workspace/{name}/file/{path}': {
    summary: "Write a workspace's file",
    ...write,
    upload: 'application/octet-stream',
    reply: Ok.extend({ size: z.int() }),
  },
  ...both(
    '/api/auto-commit',
    "Commit a workspace's changes",
    CommitRequest.extend({ workspace }),
    Ok.extend(Commit.shape),
  ),
  'GET /sandpen-dispatch-skill.md': {
    summary: 'The guide to these routes',
    access: 'public',
    dispatch: true,
    download: 'text/markdown; charset=utf-8',
  },
} as const satisfies Record<string, Route>;
