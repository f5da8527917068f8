const pending = new Set<() => Promise<void>>();

/** Servers and containers outlive this process, so an interrupted run must end them too. */
export function disposable(end: () => Promise<unknown>): AsyncDisposable {
  let ending: Promise<unknown> | undefined;
  async function dispose(): Promise<void> {
    ending ??= end();
    await ending.finally(() => pending.delete(dispose));
  }
  pending.add(dispose);
  return { [Symbol.asyncDispose]: dispose };
}

/** The newest goes first. */
export async function disposeAll(): Promise<void> {
  for (const dispose of [...pending].reverse()) await dispose().catch(console.error);
}
