import type { TerminalStatus } from '../../../../api/terminal-terms.js';
import type { Ending, Sight, Sign } from '../adapters/program.js';

// A terminal's state machine. It is pure: the attendant tells it what happened, stores the result, and makes its moves.

export const PATIENCE_MS = {
  /** Between two presses of Enter, two attempts to interrupt, or two to wipe a draft. */
  retry: 2500,
  /** A prompt with no hook before it may only mean that the hook is late. */
  lateHook: 4000,
  /** A hook comes before the screen shows what it reports. An interrupted prompt comes back after the screen is quiet. */
  redraw: 700,
  /** After this, a screen that is not the prompt is taken for a dialog. */
  dialog: 30_000,
};
const MAX_TRIES = 8;

type Phase =
  /** No task is under way, and the prompt has yet to be seen. */
  | 'settling'
  | 'ready'
  /** A task was typed, and the program has yet to take it. */
  | 'offered'
  | 'working'
  | 'asking'
  /** A hook has said that the task is over, and the screen has yet to agree. */
  | 'closing'
  | 'interrupting'
  | 'exited';

export type Move = { is: 'offer'; task: string } | { is: 'submit' | 'interrupt' | 'wipe' };

export interface Progress {
  phase: Phase;
  since: number;
  /** The moves made in this phase, and the time of the last. */
  tries: number;
  triedAt: number;
  /** Keys to press. They are stored first, so a crash neither loses nor repeats them. */
  move: (Move & { token: string }) | null;
  /** Since when the screen has shown the prompt. */
  quietSince: number | null;
  lingering: boolean;
  title: string;
  startedAt: number;
  endedAt: number | null;
  ending: Ending | null;
  /** Counts the endings, each of which is notified once. */
  endings: number;
}

/** The first task in line. An urgent one interrupts the current work. */
export interface Next {
  id: string;
  title: string;
  urgent: boolean;
}

const NO_ENDING: Ending = { result: null, error: null, exit_code: null };
const IN_TASK: Phase[] = ['offered', 'working', 'asking', 'closing', 'interrupting'];

export function initial(now: number): Progress {
  const blank = { tries: 0, triedAt: 0, move: null, quietSince: null, lingering: false };
  return {
    ...blank,
    phase: 'settling',
    since: now,
    title: '',
    startedAt: now,
    endedAt: null,
    ending: null,
    endings: 0,
  };
}

function enter(progress: Progress, phase: Phase, now: number): Progress {
  return progress.phase === phase ? progress : { ...progress, phase, since: now, tries: 0, quietSince: null };
}

function finish(progress: Progress, phase: Phase, ending: Partial<Ending>, now: number): Progress {
  const ended = { ending: { ...NO_ENDING, ...ending }, endedAt: now, endings: progress.endings + 1 };
  return { ...enter(progress, phase, now), ...ended, lingering: false };
}

function making(progress: Progress, move: Move, now: number): Progress {
  const tries = progress.tries + 1;
  return { ...progress, move: { ...move, token: `${move.is} ${now} ${tries}` }, tries, triedAt: now, quietSince: null };
}

/** A task begins, however it was typed. */
export function begin(progress: Progress, phase: Phase, title: string, now: number): Progress {
  return { ...enter(progress, phase, now), title, startedAt: now, endedAt: null, ending: null, lingering: false };
}

/** `watched` is for a program whose screen is looked at too. */
export function afterSign(progress: Progress, sign: Sign, watched: boolean, now: number): Progress {
  const { phase } = progress;
  const inTask = IN_TASK.includes(phase);
  if (phase === 'exited') return progress;
  if (sign.is === 'lingering') return phase === 'interrupting' || !inTask ? progress : { ...progress, lingering: true };
  if (sign.is !== 'ended') {
    if (phase === 'interrupting') return progress;
    const going = inTask ? enter(progress, sign.is, now) : begin(progress, sign.is, progress.title, now);
    return { ...going, ending: null, lingering: false, quietSince: null };
  }

  const { is: _, ...ending } = sign;
  // A task that was interrupted gives way to the next, with no ending of its own.
  if (!inTask || (phase === 'interrupting' && ending.error)) return watched ? progress : enter(progress, 'ready', now);
  if (!watched) return finish(progress, 'ready', ending, now);
  return { ...enter(progress, 'closing', now), ending: { ...NO_ENDING, ...ending } };
}

export function afterExit(progress: Progress, { exit_code, error }: Omit<Ending, 'result'>, now: number): Progress {
  if (progress.phase === 'exited') return progress;
  return {
    ...finish(progress, 'exited', { exit_code, error, result: progress.ending?.result ?? null }, now),
    move: null,
  };
}

/** The guest would not type the task, because the program had reported something since. */
export function afterRefusal(progress: Progress, watched: boolean, now: number): Progress {
  return enter(progress, watched ? 'settling' : 'ready', now);
}

export function afterSight(earlier: Progress, sight: Sight, now: number): Progress {
  const quiet = sight === 'prompt' || sight === 'draft';
  const progress = { ...earlier, quietSince: quiet ? (earlier.quietSince ?? now) : null };
  const [quietFor, waited] = [now - (progress.quietSince ?? now), now - progress.since];
  const fail = (error: string) => finish(progress, 'settling', { error }, now);

  switch (progress.phase) {
    case 'settling':
    case 'ready':
      return enter(progress, quiet ? 'ready' : 'settling', now);
    case 'interrupting':
      return quietFor >= PATIENCE_MS.redraw ? enter(progress, 'ready', now) : progress;
    case 'closing':
      if (sight === 'question') return enter(progress, 'asking', now);
      if (!quiet && (sight === 'busy' || waited < PATIENCE_MS.lateHook)) return progress;
      return finish(progress, quiet ? 'ready' : 'settling', progress.ending ?? {}, now);
    case 'offered':
      if (sight === 'busy' || sight === 'question')
        return enter(progress, sight === 'busy' ? 'working' : 'asking', now);
      if (progress.tries < MAX_TRIES && waited < PATIENCE_MS.dialog * 2) return progress;
      return fail('The program did not accept the task. The screen may say why.');
    case 'working':
    case 'asking':
      if (sight === 'question') return enter(progress, 'asking', now);
      if (sight === 'busy' && waited >= PATIENCE_MS.redraw) return enter(progress, 'working', now);
      if (quietFor < PATIENCE_MS.lateHook || progress.lingering) return progress;
      return fail('The agent stopped with no answer: it was interrupted, or its model failed. The screen may say why.');
    case 'exited':
      return earlier;
  }
}

/** Decides on keys. `sight` is what the screen shows just now, for a program that is watched. */
export function withMove(progress: Progress, sight: Sight | undefined, next: Next | undefined, now: number): Progress {
  const { phase, tries, triedAt } = progress;
  const quiet = sight === 'prompt' || sight === 'draft';
  const mayRetry = now - triedAt >= PATIENCE_MS.retry;
  if (progress.move) return progress;

  if (phase === 'ready' && next) {
    if (sight === 'draft' && tries < MAX_TRIES) return mayRetry ? making(progress, { is: 'wipe' }, now) : progress;
    if (sight && !quiet) return progress;
    return making(begin(progress, 'offered', next.title, now), { is: 'offer', task: next.id }, now);
  }
  if (phase === 'offered' && quiet && mayRetry) return making(progress, { is: 'submit' }, now);
  // An unwatched program may have swallowed what was typed, and report nothing of it.
  const interruptible = phase === 'working' || phase === 'asking' || (phase === 'offered' && !sight && mayRetry);
  if (next?.urgent && interruptible) return withMove(enter(progress, 'interrupting', now), sight, next, now);
  // At the prompt, the same keys would open a menu.
  if (phase === 'interrupting' && !quiet && (tries === 0 || mayRetry))
    return making(progress, { is: 'interrupt' }, now);
  return progress;
}

/** Whether time alone, or the screen, may move it on. */
export function needsPolling({ phase }: Progress, watched: boolean, next: Next | undefined): boolean {
  if (phase === 'exited') return false;
  return watched ? phase !== 'ready' || next !== undefined : next?.urgent === true;
}

export function statusOf(progress: Progress, queued: number, now: number): TerminalStatus {
  const { phase, ending, since, tries } = progress;
  const stuck =
    phase === 'settling' ? now - since >= PATIENCE_MS.dialog : phase === 'interrupting' && tries >= MAX_TRIES;
  if (phase === 'asking' || stuck) return 'waiting';
  if (phase !== 'exited' && (IN_TASK.includes(phase) || queued > 0)) return 'running';
  if (ending) return ending.error ? 'error' : 'done';
  return phase === 'ready' ? 'idle' : 'running';
}
