import { ignore } from '../../../../api/errors.js';
import { LIMITS } from '../../../../api/limits.js';
import { shellQuote } from '../../../../api/shell-words.js';
import { guestReplies } from '../../../../protocol/guest.js';
import { TERMINFO_DIRS, TMUX_VARIABLES, terminalPaths, tmuxOf } from '../../../../protocol/paths.js';
import { theServer } from '../../../platform/calls.js';
import type { Database, ExecRow } from '../../../platform/database/schema.js';
import { readBox } from '../../../sandbox/boxes/rows.js';
import { runningExecs } from '../../../sandbox/execs/rows.js';
import type { Program, StartContext } from '../adapters/program.js';
import type { TerminalContext } from './context.js';
import { execIdOf, type Row, SIZE, targetOf, terminalTopic } from './rows.js';

/** The reports that every terminal makes, whatever its program. */
export const REPORTS = { started: 'sandpen.started', exited: 'sandpen.exited', lost: 'sandpen.lost' };

interface Launch {
  files: Record<string, string>;
  settings: Record<string, object>;
}

/** Hidden from the program: with these variables, a tmux that it runs would act on the terminal's tmux. */
const HIDDEN = ['TMUX', 'TMUX_PANE', ...Object.keys(TMUX_VARIABLES)];

/** The image may lack tmux's description. tmux takes any colour, and gives each viewer the nearest that it can show. */
const PANE_VARIABLES = `export TERMINFO_DIRS="\${TERMINFO_DIRS-${TERMINFO_DIRS}}" COLORTERM="\${COLORTERM-truecolor}"`;

const line = (words: string[]): string => words.map(shellQuote).join(' ');

/**
 * tmux drops an extended key for a program that has not asked for such keys, so the bindings rescue those that are typed
 * by accident. The hook restores the size when the last viewer detaches, since an agent's state is read from its screen.
 */
const TMUX_CONFIG = `set -g remain-on-exit on
set -gq remain-on-exit-format ''
set -g history-limit ${LIMITS.scrollbackLines}
set -g status off
set -g default-terminal tmux-256color
set -s escape-time 10
set -s focus-events on
set -sq extended-keys on
set -asq terminal-features '*:extkeys:focus'
bind -n S-Space send-keys Space
bind -n S-BSpace send-keys BSpace
bind -n C-BSpace send-keys C-h
set -s set-clipboard off
set -g update-environment ''
set-hook -g client-detached 'if -F "#{session_attached}" "" "resize-window -x ${SIZE.cols} -y ${SIZE.rows} ; set -w window-size latest"'
`;

const DETACH_ON_EXIT = `set-hook -g pane-died detach-client
set-hook -g client-attached 'if -F "#{||:#{pane_dead},#{@exited}}" detach-client'
`;

/** tmux now and then misses the end of a pane's process, and fires no hook. So the pane detaches its viewers itself. */
function detachViewers(id: string): string {
  const variables = Object.entries(TMUX_VARIABLES).map(([name, value]) => `${name}=${shellQuote(value)}`);
  const commands = ['set', '-g', '@exited', '1', ';', 'detach-client', '-s', '$0'];
  return `${variables.join(' ')} ${line([...tmuxOf(id), ...commands])} </dev/null >/dev/null 2>&1\n`;
}

export function planLaunch(
  id: string,
  program: Program,
  { path, ...place }: Pick<StartContext, 'folders' | 'variables'> & { path: string },
  detachOnExit = false,
): Launch {
  const { folder, reports } = terminalPaths(id);
  const {
    args,
    env = {},
    files,
    settings = {},
    prelude = '',
  } = program.start({ ...place, folder, report: `${folder}/report` });
  const reporting = (name: string, text = '') => `printf '%s %s\\0' ${name} "${text}" >${reports}`;
  const exports = Object.entries(env).map(([name, value]) => `export ${name}=${shellQuote(value)}\n`);
  const session = ['-f', `${folder}/tmux.conf`, 'new-session', '-d', '-x', `${SIZE.cols}`, '-y', `${SIZE.rows}`];

  return {
    settings,
    files: {
      ...files,
      'tmux.conf': `${TMUX_CONFIG}${detachOnExit ? DETACH_ON_EXIT : ''}`,
      // A hook always reads its payload from stdin, since some agents complain if it does not.
      report: `#!/bin/sh\ntext=$(cat)\n[ "\${2-}" ] || text=\n${reporting('"$1"', '$text')}\n`,
      program: `${exports.join('')}${prelude}\nexec ${line([path, ...args])}\n`,
      // tmux may mark a pane dead before it knows the code, so the pane reports the exit itself. Ctrl+C is for the program alone.
      pane: `unset ${HIDDEN.join(' ')}\n${PANE_VARIABLES}\ntrap : INT QUIT\n/bin/sh ${folder}/program\n${reporting(REPORTS.exited, '$?')}\n${detachOnExit ? detachViewers(id) : ''}`,
      // The terminal's command. It outlives tmux, so that what the terminal started can always be found and ended.
      keeper: `${line([...tmuxOf(id), ...session, '/bin/sh', `${folder}/pane`])} </dev/null || exit
${reporting(REPORTS.started)}
${line([...tmuxOf(id), 'wait-for', 'never'])} </dev/null
${reporting(REPORTS.lost)}
read -r _
`,
    },
  };
}

/** It is safe to repeat after a crash. */
export async function launch(context: TerminalContext, row: Row, plan: Launch, signal: AbortSignal): Promise<ExecRow> {
  const { boxes, execs } = context;
  const target = targetOf(context, theServer(row), row);
  await boxes.guestOf(await target.awake()).ask('terminal.open', { id: row.id, ...plan }, guestReplies.done, signal);
  const command = ['/bin/sh', `${terminalPaths(row.id).folder}/keeper`];
  const asked = { command, env: TMUX_VARIABLES, stdin: true, detach: true, background: true };
  return execs.start(theServer(row), target, execIdOf(row), asked);
}

/** The terminal's own command, and that of each attached viewer, newest first. */
export async function commandsOf(db: Database, { id, box_id }: Row): Promise<ExecRow[]> {
  const running = await runningExecs(db).where('box_id', '=', box_id).orderBy('id', 'desc').execute();
  return running.filter(({ command }) => command.includes(`${terminalPaths(id).folder}/`));
}

/** Ends the processes of a terminal that is marked as killed, then deletes its row. It is safe to repeat. */
export async function finishKill(context: TerminalContext, row: Row, signal: AbortSignal): Promise<void> {
  const { db, boxes, execs, jobs, notifier, serverId } = context;
  const commands = await commandsOf(db, row);
  // A frozen process cannot be ended.
  if (commands.length > 0) await boxes.awake(theServer(row), row.box_id).catch(ignore('not_found', 'wrong_state'));
  const box = await readBox(db, row.box_id);
  async function close(): Promise<void> {
    await Promise.all(commands.map((exec) => execs.kill(exec, box, 0, signal)));
    await boxes.guestOf(box).ask('terminal.close', { id: row.id }, guestReplies.done, signal);
  }
  // A box that turns out to have ended has taken the processes with it.
  if (box.state === 'running' && box.deleted_at === null) await close().catch(ignore('not_found', 'wrong_state'));
  await db.transaction().execute(async (trx) => {
    // Fencing: a server that has taken the lease may be starting the terminal, and needs the row to end it again.
    const ours = jobs('terminals').fenced(trx, row.id);
    if (!(await ours.set({ lease_owner: serverId }).returning('id').executeTakeFirst())) return;
    await trx.deleteFrom('terminal_tasks').where('terminal_id', '=', row.id).execute();
    await trx.deleteFrom('terminals').where('id', '=', row.id).execute();
  });
  await notifier.notify(db, terminalTopic(row.id));
}
