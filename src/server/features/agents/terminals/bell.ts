/** Wakes those in this server who wait on a terminal. Other servers' changes are found by looking again. */
export class Bell {
  readonly #listeners = new Map<string, Set<() => void>>();

  ring(id: string): void {
    for (const listener of this.#listeners.get(id) ?? []) listener();
  }

  /** A ring that comes between two waits ends the second at once. */
  listen(id: string, signal: AbortSignal): { wait(ms?: number): Promise<void> } & Disposable {
    let [rung, wake] = [false, () => {}];
    const listener = () => {
      rung = true;
      wake();
    };
    const listeners = this.#listeners.get(id) ?? new Set();
    this.#listeners.set(id, listeners.add(listener));
    signal.addEventListener('abort', listener);
    return {
      async wait(ms) {
        const timer = ms === undefined ? undefined : setTimeout(listener, ms);
        if (!rung && !signal.aborted) await new Promise<void>((resolve) => (wake = resolve));
        clearTimeout(timer);
        rung = false;
        signal.throwIfAborted();
      },
      [Symbol.dispose]: () => {
        signal.removeEventListener('abort', listener);
        listeners.delete(listener);
        if (listeners.size === 0) this.#listeners.delete(id);
      },
    };
  }
}
