import type { Channel } from '../../../protocol/channel.js';
import type { StreamWire } from '../../../protocol/stream-wire.js';

/** A command uses two at once: one watches it, and one reads its output. */
const PER_GUEST = 2;
/** Each costs a descriptor, and some 50 kB if it has TLS. */
const IN_ALL = 512;
const IDLE_MS = 5 * 60_000;
const SWEEP_MS = 30_000;

export interface Kept {
  channel: Channel<StreamWire>;
  ticket: number;
}

interface Entry extends Kept {
  secret: string;
  since: number;
}

/** Idle connections to guests, by secret. A secret is new for each start of a box, so none serves two starts. */
export class KeptConnections {
  readonly #bySecret = new Map<string, Entry[]>();
  /** Oldest first. */
  readonly #all = new Set<Entry>();
  #sweeper: NodeJS.Timeout | undefined;

  keep(secret: string, { channel, ticket }: Kept): void {
    const siblings = this.#bySecret.get(secret) ?? [];
    if (siblings.length >= PER_GUEST || !channel.reusable) {
      channel.destroy();
      return;
    }
    const entry = { channel, ticket, secret, since: performance.now() };
    this.#bySecret.set(secret, [...siblings, entry]);
    this.#all.add(entry);
    channel.idle = true;
    channel.onClose = () => this.#remove(entry);
    channel.wire.holdProcess(false);
    this.#dropOldestWhile(() => this.#all.size > IN_ALL);
    this.#sweeper ??= setInterval(() => this.#sweep(), SWEEP_MS).unref();
  }

  take(secret: string): Kept | undefined {
    const entry = this.#bySecret.get(secret)?.at(-1);
    if (!entry) return undefined;
    this.#remove(entry);
    entry.channel.idle = false;
    entry.channel.wire.holdProcess(true);
    return entry;
  }

  #remove(entry: Entry): void {
    entry.channel.onClose = undefined;
    this.#all.delete(entry);
    const others = this.#bySecret.get(entry.secret)?.filter((each) => each !== entry) ?? [];
    if (others.length > 0) this.#bySecret.set(entry.secret, others);
    else this.#bySecret.delete(entry.secret);
  }

  #sweep(): void {
    this.#dropOldestWhile(({ since }) => performance.now() - since >= IDLE_MS);
    if (this.#all.size > 0) return;
    clearInterval(this.#sweeper);
    this.#sweeper = undefined;
  }

  #dropOldestWhile(isExcess: (oldest: Entry) => boolean): void {
    for (const oldest of this.#all) {
      if (!isExcess(oldest)) return;
      this.#remove(oldest);
      oldest.channel.destroy();
    }
  }
}
