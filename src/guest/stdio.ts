import type { TerminalSize } from '../api/execs.js';

/** What connects a command to the guest: pipes, or a terminal. */
export interface Stdio {
  readonly child: [stdin: number | 'ignore', stdout: number, stderr: number];
  /** Call once the command has been spawned, or has failed to be. */
  spawned(): void;
  /** Resolves once the command can take more; to false if it takes no more. */
  write(bytes: Uint8Array): Promise<boolean>;
  closeInput(): Promise<void>;
  resize?(size: TerminalSize): void;
  /** Call after the exit. Resolves once all that the command wrote is in its output. */
  drain(): Promise<void>;
}

/** What is read is copied at once, so one buffer serves every read. */
export const readBuffer = Buffer.allocUnsafe(256 * 1024);
