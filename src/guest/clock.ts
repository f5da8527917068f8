/** Milliseconds on a steady clock. */
export function now(): number {
  return Bun.nanoseconds() / 1e6;
}
