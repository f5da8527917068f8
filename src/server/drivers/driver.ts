import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import type { Enforced } from '../../contract/boxes.js';

/** Null where the host cannot enforce it. */
export interface Limits {
  memory: number | null;
  cpus: number | null;
}

/**
 * Makes boxes exist. An instance is one disk and, while it is started, the processes on it. Every method may be
 * called again after a crash, on an instance in any condition.
 */
export interface Driver {
  readonly name: string;
  readonly enforced: Enforced;
  /** Without it, the guest pauses its own box. */
  readonly canFreeze: boolean;
  /** The variables that the image's programs expect. */
  readonly imageVariables: Record<string, string>;

  /** Resolves once the guest can be dialled. The instance must be new or stopped. */
  start(instance: string, boot: { secret: string; limits: Limits }): Promise<void>;
  setLimits(instance: string, limits: Limits): Promise<void>;
  dial(instance: string): Promise<Duplex>;
  /** Hands over each connection that a guest makes to the egress proxy, until the signal aborts. */
  serveEgress(accept: (socket: Socket) => void, signal: AbortSignal): Promise<void>;
  isAlive(instance: string): Promise<boolean>;
  setFrozen(instance: string, frozen: boolean): Promise<void>;
  /** Ends its processes, quickly, and leaves the tidying to `stop` or `destroy`. */
  kill(instance: string): Promise<void>;
  /** Leaves only the disk. */
  stop(instance: string): Promise<void>;
  destroy(instance: string): Promise<void>;
  /** The instances of this installation. */
  list(): Promise<string[]>;
  /** Removes the images and bundles that no started instance uses. */
  prune(): Promise<void>;
  /** What is left for more boxes, in bytes. */
  room(): Promise<{ disk: number; memory: number }>;
}
