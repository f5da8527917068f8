import { options } from './options.js';

export interface Sample {
  median: number;
  p95: number;
  count: number;
}

/** Does the work once, and returns the milliseconds that count. */
export type Trial = () => Promise<number>;

type Samples<Sides extends unknown[]> = { [Index in keyof Sides]: Sample };

export async function timed(work: () => Promise<unknown>): Promise<number> {
  const began = performance.now();
  await work();
  return performance.now() - began;
}

export function sum(values: number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

export function summarize(values: number[]): Sample {
  const sorted = values.toSorted((a, b) => a - b);
  const at = (index: number) => sorted[index] ?? Number.NaN;
  const middle = (sorted.length - 1) / 2;
  return {
    median: (at(Math.floor(middle)) + at(Math.ceil(middle))) / 2,
    p95: at(Math.ceil(sorted.length * 0.95) - 1),
    count: sorted.length,
  };
}

export function roundsOf(usual: number): number {
  return Math.min(usual, options.maxRounds);
}

/** The trials take turns, so that a busy moment costs them alike. */
export function compare<Trials extends Trial[]>(rounds: number, ...trials: Trials): Promise<Samples<Trials>> {
  return compareInRuns(rounds, ...trials.map((trial): [number, Trial] => [1, trial])) as Promise<Samples<Trials>>;
}

/** For work that comes many times in a row: each turn is a run of that length. A tenth more rounds go first, uncounted. */
export async function compareInRuns<Runs extends [length: number, Trial][]>(
  rounds: number,
  ...runs: Runs
): Promise<Samples<Runs>> {
  const times = runs.map((): number[] => []);
  for (let round = -Math.round(rounds / 10); round < roundsOf(rounds); round++) {
    for (const [index, [length, trial]] of runs.entries()) {
      for (let done = 0; done < length; done++) {
        const ms = await trial();
        if (round >= 0) times[index]?.push(ms);
      }
    }
  }
  return times.map(summarize) as Samples<Runs>;
}

export function expectOutput(output: string, expected: string): void {
  if (!output.includes(expected)) throw new Error(`Expected ${expected}, and got ${JSON.stringify(output)}.`);
}
