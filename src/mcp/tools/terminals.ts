import { posix } from 'node:path';
import { Readable } from 'node:stream';
import { z } from 'zod';
import { ignore, SandpenError } from '../../api/errors.js';
import { Name, Path, pageOf, text } from '../../api/fields.js';
import { CreateTerminal, Send, Task, Terminal } from '../../api/terminals.js';
import { Repo } from '../../api/workspaces.js';
import { Place, readText, TextPage } from '../content.js';
import { notAllowed } from '../reach.js';
import { lastLine, lastOf, PAGE_BYTES } from '../text.js';
import { type Call, countdown, orUndo, paging, tool, Wait } from '../tool.js';

const SCREEN_BYTES = PAGE_BYTES / 6;
const RESULT_BYTES = PAGE_BYTES - SCREEN_BYTES;

const Named = z.strictObject({ terminal: text(200).min(1).describe("The terminal's name or id.") });
const Summary = Terminal.pick({ name: true, type: true, workdir: true, title: true, status: true });
const Result = Terminal.omit({ id: true, workspace: true, created_at: true }).extend({
  screen: z.string().describe('How the screen ends. read_terminal has the rest.'),
});

/** A workspace is a folder of the host, and its box has its own rules and credentials. */
function requireWorkspace({ setup }: Call, workspace: string | null): void {
  if (workspace === null)
    throw new SandpenError('forbidden', 'That terminal is in no workspace.', 'Choose one from list_terminals.');
  if (!setup.workspaces.includes(workspace))
    throw notAllowed(`This client was not given the workspace ${workspace}.`, [`--workspace ${workspace}`]);
}

async function idOf(ref: string, call: Call): Promise<string> {
  const { id, workspace } = await call.client.terminals.get(ref, { signal: call.signal });
  requireWorkspace(call, workspace);
  return id;
}

async function waitForTask(
  id: string,
  seconds: number,
  { client, signal, report }: Call,
): Promise<z.input<typeof Result>> {
  const secondsLeft = countdown(seconds);
  for (;;) {
    const terminal = await client.terminals.get(id, { wait: Math.min(1, secondsLeft()), signal });
    const screen = lastOf((await client.terminals.screen(id, { signal })).content.trimEnd(), SCREEN_BYTES);
    if (terminal.status !== 'running' || secondsLeft() === 0)
      return { ...terminal, screen, result: terminal.result && shortened(terminal.result) };
    report(lastLine(screen));
  }
}

function shortened(result: string): string {
  const end = lastOf(result, RESULT_BYTES);
  return end.length < result.length ? `[The start is left out. read_terminal has it.]\n${end}` : result;
}

export const terminalTools = {
  list_workspaces: tool({
    title: 'List workspaces',
    description:
      'Lists the workspaces that you may dispatch tasks in, with their repos and the programs that are ready.',
    effect: 'reads',
    input: z.strictObject({}),
    output: z.object({
      items: z.array(z.object({ name: z.string(), repos: z.array(z.object(Repo.shape)), types: z.array(z.string()) })),
    }),
    async run(_, { client, setup, signal }) {
      if (setup.workspaces.length === 0) throw notAllowed('This client was given no workspace.', ['--workspace NAME']);
      async function describe(name: string) {
        const repos = await client.workspaces.repos(name, { signal });
        const types = await client.terminals.types({ workspace: name, signal });
        return { name, repos: repos.items, types: types.items.filter(({ ready }) => ready).map(({ type }) => type) };
      }
      return { items: await Promise.all(setup.workspaces.map(describe)) };
    },
  }),

  dispatch_task: tool({
    title: 'Dispatch a task',
    description:
      'Starts a coding agent, or bash, in a new terminal in a workspace, and gives it a task. If `status` is still ' +
      '"running" after `wait`, go on with wait_task. "waiting" means that it asks something: answer with send_task.',
    effect: 'runs',
    // A notify_url would be a way past the firewall.
    input: CreateTerminal.pick({ type: true, name: true }).extend({
      workspace: Name,
      dir: Path.default('.').describe("A folder in the workspace, such as a repo's path."),
      task: Task,
      wait: Wait,
    }),
    output: Result,
    async run({ workspace, dir: given, wait, ...launch }, call) {
      const { terminals, workspaces } = call.client;
      requireWorkspace(call, workspace);
      const { path } = await workspaces.get(workspace, { signal: call.signal });
      const dir = posix.resolve(path, given);
      if (!`${dir}/`.startsWith(`${path}/`))
        throw new SandpenError('forbidden', `${given} is outside the workspace.`, `Give a folder within ${path}.`);
      const { id } = await terminals.create({ ...launch, dir });
      return orUndo(waitForTask(id, wait, call), call, () => terminals.kill(id).catch(ignore('not_found')));
    },
  }),

  send_task: tool({
    title: 'Send to a terminal',
    description: "Sends a terminal's program its next task as `text`, or `keys` that answer its question.",
    effect: 'runs',
    input: Named.extend({
      ...Send.shape,
      enter: z.boolean().optional().describe('With false, the text is typed and not submitted.'),
      interrupt: z.boolean().optional().describe('End the current work first.'),
      wait: Wait,
    }),
    output: Result,
    async run({ terminal, interrupt, wait, ...sent }, call) {
      const id = await idOf(terminal, call);
      const { client, signal } = call;
      if (!interrupt) await client.terminals.send(id, { ...sent, signal });
      else if (sent.text && !sent.keys && sent.enter !== false)
        await client.terminals.forward(id, sent.text, { signal });
      else
        throw new SandpenError(
          'invalid_request',
          '`interrupt` takes a task.',
          'Give `text`, with no `keys` or `enter`.',
        );
      return waitForTask(id, wait, call);
    },
  }),

  wait_task: tool({
    title: 'Wait for a task',
    description: "Waits while a terminal's task is running, and returns its result.",
    effect: 'reads',
    input: Named.extend({ wait: Wait }),
    output: Result,
    run: async ({ terminal, wait }, call) => waitForTask(await idOf(terminal, call), wait, call),
  }),

  read_terminal: tool({
    title: 'Read a terminal',
    description: "Returns a page of a terminal's screen, with its scrollback.",
    effect: 'reads',
    input: Named.extend(Place.shape),
    output: TextPage,
    async run({ terminal, ...place }, call) {
      const options = { scrollback: true, signal: call.signal };
      const { content } = await call.client.terminals.screen(await idOf(terminal, call), options);
      return readText(Readable.from([Buffer.from(content)]), place);
    },
  }),

  list_terminals: tool({
    title: 'List terminals',
    description: 'Lists the terminals of your workspaces, newest first.',
    effect: 'reads',
    input: z.strictObject(paging),
    output: pageOf(Summary),
    async run(query, { client, setup, signal }) {
      const { items, next_cursor } = await client.terminals.list({ ...query, signal });
      return { items: items.filter(({ workspace }) => workspace && setup.workspaces.includes(workspace)), next_cursor };
    },
  }),

  kill_terminal: tool({
    title: 'Kill a terminal',
    description: 'Ends a terminal and all that it started. The files stay.',
    effect: 'changes',
    input: Named,
    output: z.object({ killed: z.string().describe("The terminal's id.") }),
    async run({ terminal }, call) {
      const id = await idOf(terminal, call);
      await call.client.terminals.kill(id, { signal: call.signal });
      return { killed: id };
    },
  }),
};
