import { readdirSync } from 'node:fs';
import { attempt, readOrEmpty } from './attempt.js';
import { now } from './clock.js';
import { hasSubreapers } from './libc.js';

interface Process {
  pid: number;
  parent: number;
  group: number;
  session: number;
  zombie: boolean;
}

export function listPids(): string[] {
  return readdirSync('/proc').filter((name) => /^\d+$/.test(name));
}

/** The fields of /proc/PID/stat after the name, which may hold spaces. One empty field, if the process has exited. */
export function statOf(pid: string): string[] {
  const stat = readOrEmpty(`/proc/${pid}/stat`);
  return stat.slice(stat.lastIndexOf(')') + 2).split(' ');
}

function* processes(): Generator<Process> {
  for (const pid of listPids()) {
    const [state, parent, group, session] = statOf(pid);
    if (!state) continue;
    const ids = { pid: Number(pid), parent: Number(parent), group: Number(group), session: Number(session) };
    yield { ...ids, zombie: state === 'Z' };
  }
}

/** Where there are no subreapers, this marks a command's processes. */
export const TREE_VARIABLE = 'SANDPEN_COMMAND';

function markOf(pid: number): string | undefined {
  const variables = readOrEmpty(`/proc/${pid}/environ`).split('\0');
  return variables.find((entry) => entry.startsWith(`${TREE_VARIABLE}=`));
}

function descendants(root: number): Process[] {
  const children = new Map<number, Process[]>();
  const mark = hasSubreapers ? undefined : markOf(root);
  for (const found of processes()) {
    const isOrphan = mark && found.parent === 1 && (found.session === root || markOf(found.pid) === mark);
    const parent = isOrphan ? root : found.parent;
    children.set(parent, [...(children.get(parent) ?? []), found]);
  }
  const tree = children.get(root) ?? [];
  for (const { pid } of tree) tree.push(...(children.get(pid) ?? []));
  return tree;
}

export function signal(pid: number, name: NodeJS.Signals): void {
  attempt(() => process.kill(pid, name));
}

/** One signal to a group outruns a fork bomb, which would otherwise starve the scan of CPU. */
function killFirstGroup(subreaper: number): void {
  for (const { parent, group } of processes()) {
    if (parent !== subreaper) continue;
    if (group !== subreaper) signal(-group, 'SIGKILL');
    break;
  }
}

/**
 * Ends all that runs below a subreaper: SIGTERM, and SIGKILL from `deadline()` on. The subreaper is stopped
 * meanwhile, or it would exit with its first child and let the others go.
 */
export async function endTree(subreaper: number, deadline: () => number): Promise<void> {
  for (let round = 0; ; round++) {
    signal(subreaper, 'SIGSTOP');
    const force = now() >= deadline();
    if (force) killFirstGroup(subreaper);
    const tree = descendants(subreaper);
    for (const { pid } of tree) {
      // A zombie is signalled too: its other threads may live.
      if (force) signal(pid, 'SIGKILL');
      else if (round === 0) signal(pid, 'SIGTERM');
    }
    if (round > 0 && tree.every(({ zombie }) => zombie)) {
      // With no child at all, it was stopped before it could start the command.
      signal(subreaper, tree.length === 0 ? 'SIGKILL' : 'SIGCONT');
      return;
    }
    await Bun.sleep(force ? 1 : 20);
  }
}
