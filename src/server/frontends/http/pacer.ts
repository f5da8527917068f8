/** How long new requests may keep the event loop from its other work. */
const SLICE_MS = 4;
/** How long they wait while connections keep arriving. */
const ACCEPTING_MS = 40;

/**
 * Spreads a burst of requests over turns of the event loop, and lets callers take turns. Node would handle each request up
 * to its first real wait, in order of arrival. For 200 creates that is a second, in which not even `/health` is answered.
 */
export class Pacer {
  readonly #now: () => number;
  /** The first caller is next. */
  readonly #waiting = new Map<string, (() => void)[]>();
  /** Set while a call of `#endTurn` is due. */
  #sliceEndsAt: number | undefined;
  #hasAccepted = false;
  #servedAt = 0;

  constructor(now = () => performance.now()) {
    this.#now = now;
  }

  /** Begins the work now if this turn has time left, and otherwise in a later one. */
  admit(caller: string, begin: () => void): void {
    const hasTime = this.#now() < this.#openSlice();
    if (hasTime && this.#waiting.size === 0 && !this.#hasAccepted) begin();
    else if (this.#waiting.has(caller)) this.#waiting.get(caller)?.push(begin);
    else this.#waiting.set(caller, [begin]);
  }

  /** Node accepts one connection in each turn, so turns must be short while more may be waiting behind it. */
  noteConnection(): void {
    this.#openSlice();
    this.#hasAccepted = true;
  }

  #openSlice(): number {
    if (this.#sliceEndsAt === undefined) {
      this.#servedAt = this.#now();
      this.#sliceEndsAt = this.#servedAt + SLICE_MS;
      setImmediate(this.#endTurn);
    }
    return this.#sliceEndsAt;
  }

  readonly #endTurn = async (): Promise<void> => {
    const isAccepting = this.#hasAccepted && this.#now() - this.#servedAt < ACCEPTING_MS;
    this.#hasAccepted = false;
    if (this.#waiting.size === 0) {
      this.#sliceEndsAt = undefined;
      return;
    }
    if (!isAccepting) await this.#serveWaiting();
    setImmediate(this.#endTurn);
  };

  async #serveWaiting(): Promise<void> {
    const endsAt = this.#now() + SLICE_MS;
    this.#sliceEndsAt = endsAt;
    // A caller that is put back goes to the end, where this loop meets it again.
    for (const [caller, queue] of this.#waiting) {
      const begin = queue.shift();
      this.#waiting.delete(caller);
      if (queue.length > 0) this.#waiting.set(caller, queue);
      begin?.();
      // Most of a request's work is in promise callbacks, and those run before this resumes.
      await new Promise((resolve) => queueMicrotask(() => process.nextTick(resolve)));
      if (this.#now() >= endsAt) break;
    }
    this.#servedAt = this.#now();
  }
}
