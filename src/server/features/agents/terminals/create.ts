import { posix } from 'node:path';
import { SandpenError } from '../../../../api/errors.js';
import type { CreateTerminal } from '../../../../api/terminals.js';
import { guestReplies } from '../../../../protocol/guest.js';
import type { Caller } from '../../../platform/calls.js';
import type { BoxRow } from '../../../platform/database/schema.js';
import type { Guest } from '../../../sandbox/boxes/guest-client.js';
import { settingsOf } from '../../../sandbox/boxes/rows.js';
import { placeholderOf } from '../../../sandbox/egress/inject.js';
import { PROGRAMS } from '../adapters/index.js';
import type { Place } from '../workspaces/places.js';
import type { TerminalContext } from './context.js';
import { planLaunch } from './launch.js';
import { initial } from './progress.js';
import { findCredential, imageHas, missingProgram } from './readiness.js';
import { liveTerminals, type Row, readTerminal, titleOf } from './rows.js';

type Request = { caller: Caller; id: string; asked: CreateTerminal; signal: AbortSignal };

export function takesNoTasks(type: string): SandpenError {
  return new SandpenError('invalid_request', `${type} takes no tasks.`, 'Send it keys, or attach to it.');
}

function nameTaken(name: string): SandpenError {
  const message = `There already is a terminal named ${JSON.stringify(name)}.`;
  return new SandpenError('already_exists', message, 'Choose another name, or kill that one.');
}

function foldersOf({ root, dir }: Place): string[] {
  return dir === root ? [root] : [dir, ...foldersOf({ root, dir: posix.dirname(dir) } as Place)];
}

function variablesOf({ vault }: TerminalContext, box: BoxRow): Record<string, string> {
  const { imageEnv, env, secrets } = settingsOf(box);
  return {
    ...imageEnv,
    ...vault.variables.open(box.org_id, env),
    ...Object.fromEntries(secrets.map((name) => [name, placeholderOf(name)])),
  };
}

async function pathOfProgram(context: TerminalContext, guest: Guest, { asked: { type }, signal }: Request) {
  const { program } = PROGRAMS[type];
  const path = (await imageHas(guest, type, signal)) ? program : await context.boxes.driver.host.lendProgram(program);
  if (!path) throw missingProgram(context, type);
  return path;
}

async function insert(context: TerminalContext, row: Row, { caller, asked: { task } }: Request): Promise<Row> {
  return context.db.transaction().execute(async (trx) => {
    const added = trx
      .insertInto('terminals')
      .values({ ...row, screen: null })
      .onConflict((conflict) => conflict.doNothing());
    if (!(await added.returning('id').executeTakeFirst())) {
      return (await readTerminal(trx, row.id)) ?? Promise.reject(nameTaken(row.name));
    }
    if (task) {
      const first = { id: `j${row.id.slice(1)}`, terminal_id: row.id, text: task, urgent: 0, taken: 0 } as const;
      await trx.insertInto('terminal_tasks').values(first).execute();
    }
    await context.audit(trx, caller, 'terminal.create', row.id, { name: row.name, type: row.type, dir: row.workdir });
    return row;
  });
}

/** Validates the request, and inserts the terminal's row. The controller then starts the terminal. */
export async function recordTerminal(context: TerminalContext, request: Request): Promise<Row> {
  const { db, boxes, workspaces, webhooks, jobs, clock } = context;
  const { caller, id, asked, signal } = request;
  const { org_id } = caller;
  const { type, task, name } = asked;
  const earlier = await readTerminal(db, id);
  if (earlier) return earlier;

  if (task && !PROGRAMS[type].tasks) throw takesNoTasks(type);
  if (name && (await liveTerminals(db).where('org_id', '=', org_id).where('name', '=', name).executeTakeFirst()))
    throw nameTaken(name);
  const notify = asked.notify_url === undefined ? null : await webhooks.validate(caller, asked.notify_url);
  const place = await workspaces.places.locate(org_id, asked.dir);
  const credential = await findCredential(context, org_id, type, await workspaces.secretsOf(place));

  return workspaces.withBox(caller, place, credential ? [credential] : [], async (box, held) => {
    using _ = boxes.hold(box.id);
    const guest = boxes.guestOf(box);
    const { type: kind } = await guest.ask('file.stat', { path: place.dir }, guestReplies.entry, signal);
    if (kind !== 'directory')
      throw new SandpenError('invalid_request', `${place.dir} is not a folder.`, 'Name a folder.');
    const path = await pathOfProgram(context, guest, request);
    const plan = planLaunch(id, PROGRAMS[type], {
      path,
      folders: foldersOf(place),
      variables: variablesOf(context, box),
    });
    const now = clock.now();
    const row: Row = {
      ...{ id, org_id, type, credential, workspace: place.name, workdir: place.dir, box_id: box.id },
      name: name ?? `${type}-${id.slice(-6)}`,
      notify: notify && JSON.stringify(notify),
      launch: JSON.stringify(plan),
      progress: JSON.stringify({ ...initial(now), title: titleOf(task ?? '') }),
      heard: 0,
      queued: task ? 1 : 0,
      version: 0,
      ...jobs('terminals').fresh(),
      created_at: now,
      killed_at: null,
    };
    held.throwIfAborted();
    return await insert(context, row, request);
  });
}
