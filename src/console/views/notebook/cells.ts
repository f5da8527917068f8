import type { CodeError, CodeEvent, CodeValue } from '../../../api/code.js';
import { uniqueText } from '../../../sdk/transport.js';
import { client, queries } from '../../data.js';
import { createDrafts } from '../../drafts.js';
import { askBeforeLeaving } from '../../ui/leaving.js';
import { createStore } from '../../ui/store.js';

// A notebook's cells and runs live outside its view, so that both go on while a person looks at something else.

export interface Cell {
  id: string;
  code: string;
  context: string;
  language: string;
}

type Output = { type: 'stdout' | 'stderr'; text: string } | { type: 'result'; result: CodeValue };

export interface Run {
  state: 'queued' | 'running' | 'ended' | 'interrupted' | 'skipped';
  /** The code as it was sent. */
  code: string;
  count?: number;
  outputs: Output[];
  /** What the code raised. */
  error?: CodeError | null;
  /** Why the request failed. */
  problem?: unknown;
}

const PYTHON = { context: 'python', language: 'python' };

const notebooks = createStore<Record<string, Cell[]>>({});
// Each tab takes the others' edits, so that its next one does not overwrite them.
const drafts = createDrafts<Cell[]>('notebook', localStorage, (box) => {
  const { [box]: _outdated, ...rest } = notebooks.get();
  notebooks.set(rest);
});
/** The boxes whose cells the browser refused to store. */
export const unsaved = createStore<string[]>([]);
export const runs = createStore<Record<string, Run>>({});
const queues = new Map<string, { waiting: Cell[]; stop: AbortController }>();

export const newCell = ({ context, language } = PYTHON): Cell => ({ id: uniqueText(), code: '', context, language });

export function cellsOf(box: string): Cell[] {
  const known = notebooks.get();
  known[box] ??= drafts.get(box) ?? [newCell()];
  return known[box] ?? [];
}

export function useCells(box: string): Cell[] {
  notebooks.useValue();
  return cellsOf(box);
}

export function setCells(box: string, cells: Cell[]): void {
  notebooks.set({ ...notebooks.get(), [box]: cells.length > 0 ? cells : [newCell()] });
  const others = () => unsaved.get().filter((each) => each !== box);
  const stored = cells.some(({ code }) => code !== '') ? drafts.set(box, cells) : drafts.delete(box);
  stored.then(
    () => unsaved.set(others()),
    () => unsaved.set([...others(), box]),
  );
}

/** The boxes for which this key has typed cells. */
export const boxesWithCells = drafts.names;

// Leaving would interrupt the code, or lose cells that are not stored.
askBeforeLeaving(() => queues.size > 0 || !drafts.areStored());

const setRun = (id: string, run: Run) => runs.set({ ...runs.get(), [id]: run });

function after(run: Run, event: CodeEvent): Run {
  const { outputs } = run;
  const last = outputs.at(-1);
  switch (event.type) {
    case 'keepalive':
      return run;
    case 'start':
      return { ...run, count: event.execution_count };
    case 'end':
      return { ...run, state: 'ended', error: event.error };
    case 'result':
      return { ...run, outputs: [...outputs, event] };
    default:
      if (last?.type !== event.type) return { ...run, outputs: [...outputs, event] };
      return { ...run, outputs: outputs.with(-1, { ...last, text: last.text + event.text }) };
  }
}

/** Returns whether the code ran to its end without an error. */
async function perform(box: string, { id, code, context, language }: Cell, signal: AbortSignal): Promise<boolean> {
  let run: Run = { state: 'running', code, outputs: [] };
  setRun(id, run);
  try {
    for await (const event of (await client.boxes.get(box, { signal })).streamCode(code, {
      context,
      language,
      signal,
    })) {
      run = after(run, event);
      setRun(id, run);
    }
    return !run.error;
  } catch (problem) {
    setRun(id, signal.aborted ? { ...run, state: 'interrupted' } : { ...run, state: 'ended', problem });
    return false;
  }
}

export const isBusy = (run: Run | undefined): boolean => run?.state === 'queued' || run?.state === 'running';

/** Runs cells one at a time. Those behind one that fails are skipped, since they may depend on it. */
export async function runCells(box: string, cells: Cell[]): Promise<void> {
  const wanted = cells.filter(({ id, code }) => code.trim() !== '' && !isBusy(runs.get()[id]));
  for (const { id, code } of wanted) setRun(id, { state: 'queued', code, outputs: [] });
  const earlier = queues.get(box);
  if (earlier) return void earlier.waiting.push(...wanted);
  const queue = { waiting: wanted, stop: new AbortController() };
  queues.set(box, queue);
  for (let cell = wanted.shift(); cell && (await perform(box, cell, queue.stop.signal)); ) cell = wanted.shift();
  for (const { id, code } of wanted) setRun(id, { state: 'skipped', code, outputs: [] });
  queues.delete(box);
  queries.invalidateQueries({ queryKey: ['contexts', box] });
}

/** The server interrupts code whose caller leaves. */
export const interrupt = (box: string): void => queues.get(box)?.stop.abort();
