/** A request is sent again as soon as its connection is found dead, and not this many closed connections later. */
const REMEMBERED_OF_CLOSED = 256;

/**
 * A request on a kept connection brings the ticket that came with the last reply. If that connection dies, the server
 * cannot tell whether the request arrived, and sends it again on another. A ticket is taken once, so it runs once.
 */
export class Tickets {
  readonly #ofOpen = new Set<number>();
  /** Oldest first. */
  readonly #ofClosed = new Set<number>();
  #last = 0;

  issue(): number {
    this.#ofOpen.add(++this.#last);
    return this.#last;
  }

  take(ticket: number): boolean {
    return this.#ofOpen.delete(ticket) || this.#ofClosed.delete(ticket);
  }

  /** Call when the connection that the ticket was issued on has closed. */
  orphan(ticket: number): void {
    if (!this.#ofOpen.delete(ticket)) return;
    const [oldest = 0] = this.#ofClosed.add(ticket);
    if (this.#ofClosed.size > REMEMBERED_OF_CLOSED) this.#ofClosed.delete(oldest);
  }
}
