import { SandpenError } from '../../../api/errors.js';
import { pause } from '../../platform/util/async.js';

/** The waits between attempts. They are few and short, since a caller is waiting. */
export const RETRY_DELAYS_MS = [50, 250, 1000];

/** A broken connection to the guest, or an error of the database. */
export function isTransient(error: unknown): boolean {
  return !(error instanceof SandpenError) || error.code === 'box_failed';
}

/** For work that is safe to repeat. */
export async function withRetries<Result>(signal: AbortSignal, work: () => Promise<Result>): Promise<Result> {
  for (const ms of RETRY_DELAYS_MS) {
    try {
      return await work();
    } catch (error) {
      if (signal.aborted || !isTransient(error)) throw error;
      await pause(ms, signal);
    }
  }
  return work();
}
