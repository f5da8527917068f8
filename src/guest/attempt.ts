import { readFileSync } from 'node:fs';

/** Gives nothing if the work throws. A workload can change any file, and any process can exit, at any time. */
export function attempt<Result>(work: () => Result): Result | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}

export const readOrEmpty = (path: string): string => attempt(() => readFileSync(path, 'utf8')) ?? '';
