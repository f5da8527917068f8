/** The read-only parts of boxes' disks. An id has at most 64 lower-case letters and digits. */
export interface Layers {
  /**
   * Unpacks an OCI layer, whole or not at all. It reads `tar` to its end first, so a source that throws there, over
   * a wrong digest say, adds nothing. A layer that exists is kept.
   */
  add(id: string, tar: AsyncIterable<Uint8Array>, signal: AbortSignal): Promise<void>;
  has(id: string): Promise<boolean>;
  list(): Promise<string[]>;
  remove(id: string): Promise<void>;
}
