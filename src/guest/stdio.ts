import type { OnReadOpts } from 'node:net';
import type { TerminalSize } from '../api/execs.js';
import type { StreamName } from '../protocol/frames.js';
import type { Output } from './output.js';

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

/** The spool copies what it is given, so one buffer serves every read. */
export const readBuffer = Buffer.allocUnsafe(256 * 1024);

/** A socket that is given this stops reading while the output applies back-pressure. */
export function readInto(output: Output, stream: StreamName, onRead?: () => void): { onread: OnReadOpts } {
  function callback(length: number): boolean {
    onRead?.();
    return output.append(stream, readBuffer.subarray(0, length));
  }
  return { onread: { buffer: readBuffer, callback } };
}
