import { stripVTControlCharacters } from 'node:util';
import type { CreateBox } from '../../contract/boxes.js';
import type { Exec, ExecResult, StartExec } from '../../contract/execs.js';
import type { FileEntry } from '../../contract/files.js';
import { guestReplies } from '../../contract/guest.js';
import { WORKSPACE } from '../../contract/guest-paths.js';
import { ruleFor } from '../../contract/hosts.js';
import { formatDuration } from '../../contract/units.js';
import type { Guest } from '../boxes/guest-client.js';
import { readBox } from '../boxes/rows.js';
import { collectResult } from '../execs/buffered.js';
import { bounded } from '../files/uploads.js';
import type { Bytes } from '../store/blobs.js';
import type { BoxRow, ExecRow } from '../store/schema.js';
import { type Actor, type Caller, theServer } from '../support/calls.js';
import { newId } from '../support/ids.js';
import type { SkillContext } from './context.js';
import { waitForExec } from './deadline.js';

const QUOTED_LINES = 10;
const QUOTED_CHARACTERS = 1500;

/** The files and commands of a box that the server itself works in. */
export class Workbench {
  readonly #context: SkillContext;
  readonly #actor: Actor;
  readonly #id: string;
  readonly #guest: Guest;
  readonly #signal: AbortSignal;

  constructor(context: SkillContext, actor: Actor, box: BoxRow, signal: AbortSignal) {
    this.#context = context;
    this.#actor = actor;
    this.#id = box.id;
    this.#guest = context.boxes.guestOf(box);
    this.#signal = signal;
  }

  async write(path: string, content: Bytes): Promise<void> {
    using conversation = await this.#guest.open('file.write', { path }, this.#signal);
    await conversation.send(this.#whileRoom(content), guestReplies.entry);
  }

  async unpack(path: string, tar: Bytes): Promise<void> {
    using conversation = await this.#guest.open('archive.write', { path }, this.#signal);
    await conversation.send(this.#whileRoom(tar), guestReplies.done);
  }

  async mkdir(path: string): Promise<void> {
    await this.#guest.ask('file.mkdir', { path }, guestReplies.done, this.#signal);
  }

  stat(path: string): Promise<FileEntry> {
    return this.#guest.ask('file.stat', { path }, guestReplies.entry, this.#signal);
  }

  read(path: string): Bytes {
    return this.#whileRoom(this.#receive('file.read', path));
  }

  pack(path: string): Bytes {
    return this.#whileRoom(this.#receive('archive.read', path));
  }

  start(id: string, asked: StartExec): Promise<ExecRow> {
    const { boxes, execs } = this.#context;
    const awake = () => boxes.awake(this.#actor, this.#id);
    const target = { box_id: this.#id, session_id: null, cwd: WORKSPACE, awake };
    return execs.start(this.#actor, target, id, { ...asked, detach: true });
  }

  async exec(asked: StartExec & { timeout: number }): Promise<ExecResult> {
    const { execs } = this.#context;
    const message = `A command that prepares the skill did not end in ${formatDuration(asked.timeout)}.`;
    const bound = { timeout_ms: asked.timeout * 1000, message, signal: this.#signal };
    const ended = await waitForExec(this.#context, await this.start(newId('exec'), asked), bound);
    return collectResult(execs, ended, 'utf8', this.#signal);
  }

  async *#receive(op: 'file.read' | 'archive.read', path: string): Bytes {
    using conversation = await this.#guest.open(op, { path }, this.#signal);
    await conversation.expect(guestReplies.done);
    for await (const { data } of conversation.receive(guestReplies.done)) yield data;
  }

  #whileRoom(content: Bytes): Bytes {
    return bounded(content, { stated: 0, max: Infinity, requireRoom: this.#context.boxes.requireRoom });
  }
}

/** A throwaway box for one job. If the server dies meanwhile, the next one deletes it. */
export async function inHelperBox<Result>(
  context: SkillContext,
  { caller, signal }: { caller: Caller; signal: AbortSignal },
  settings: CreateBox,
  work: (bench: Workbench) => Promise<Result>,
): Promise<Result> {
  const { db, boxes } = context;
  const box = await boxes.create(caller, newId('box'), { ...settings, throwaway: true, idle_timeout: 0 });
  try {
    using _ = await boxes.tether(box.id);
    return await work(new Workbench(context, caller, box, signal));
  } finally {
    await boxes.remove(theServer(box), await readBox(db, box.id));
  }
}

/** The end of what a program said, to follow a sentence. It is fit for either database. */
export function quoted(said: string): string {
  const lines = stripVTControlCharacters(said.slice(-QUOTED_CHARACTERS))
    .replaceAll('\0', '')
    .trimEnd()
    .split(/\r?\n/)
    .slice(-QUOTED_LINES);
  return lines.join('') === '' ? '' : `\n${lines.map((line) => `  ${line}`).join('\n')}`;
}

export function refusedHosts({ refused }: Pick<Exec, 'refused'>): string {
  const rules = [...new Set(refused.map(({ host, port }) => ruleFor({ host, port: port ?? 443 })))];
  const unruled = refused.every(({ hint }) => hint.includes('--allow '));
  if (rules.length === 0) return '';
  if (!unruled) return refused.map(({ message, hint }) => `\n${message} ${hint}`).join('');
  return `\nThe firewall refused ${rules.join(', ')}. If the skill needs that, import it with --allow ${rules.join(' --allow ')}`;
}
