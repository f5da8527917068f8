import type { Box } from '../sdk/box.js';
import type { Sandpen } from '../sdk/client.js';
import type { Setup } from './setup.js';

/** One MCP client, as either transport knows it. */
export interface Caller {
  client: Sandpen;
  setup: Setup;
  inTurn: InTurn;
  /** What the client calls itself. */
  name: string;
  keyId(): Promise<string>;
  /** Where the client runs, which tells its projects apart. */
  project?: string;
  /** The one folder of this machine that tools may touch. */
  folder?: string;
  /** Fills the client's own box when it is new. */
  prepare?(box: Box): Promise<void>;
}

/** A mutex for each subject. A model may make several calls at once, which would otherwise race. */
export type InTurn = <Result>(subject: string, work: () => Promise<Result>) => Promise<Result>;

export function createKeyedMutex(): InTurn {
  const last = new Map<string, Promise<unknown>>();
  return async (subject, work) => {
    const mine = Promise.resolve(last.get(subject)).then(work, work);
    last.set(subject, mine);
    try {
      return await mine;
    } finally {
      if (last.get(subject) === mine) last.delete(subject);
    }
  };
}
