import { EventEmitter } from 'node:events';
import type { Core } from './core.js';
import { afterTransaction } from './database/after-commit.js';
import { relayTopics } from './database/listen.js';
import type { Database } from './database/schema.js';
import { inBackground, pause } from './util/async.js';

/** Every wait ends by itself after this long, in case a notification was lost or cannot arrive. */
const POLL_MS = { listening: 30_000, deaf: 500 };
/** Between two passes of a loop, so that a burst of changes costs one pass. */
const LOOP_GAP_MS = 50;
/** For a loop whose pass failed, or left work that was due. */
const LOOP_RETRY_MS = 250;

const EVERY_TOPIC = Symbol();

type Later = (wake: () => void) => unknown;
const afterGap: Later = (wake) => setTimeout(wake, LOOP_GAP_MS);

interface Subscription extends Disposable {
  /**
   * Resolves once a topic has been notified since the last wait, or after `ms`. It may resolve for no reason, so read
   * the database again. Returns false only if it was `ms` that ran out. Rejects when the signal aborts.
   */
  wait(ms?: number): Promise<boolean>;
}

/**
 * The one way to wait for a change in the database, whichever server makes it. A topic names what changed, as in
 * `boxes` or `box:ID`, and carries nothing else.
 */
export interface Notifier {
  /** Call it after the write. Inside a transaction, the waiters wake once that has ended. */
  notify(db: Database, ...topics: string[]): Promise<void>;
  /** Subscribe before you read, so that no change falls between the read and the wait. */
  subscribe(topics: string[], signal: AbortSignal): Subscription;
  /** Reads after each change, until `isDone` or until `ms` has passed. Returns the last value. */
  until<Value>(
    topics: string[],
    read: () => Promise<Value>,
    isDone: (value: Value) => boolean,
    bounds: { signal: AbortSignal; ms?: number },
  ): Promise<Value>;
  /** For a timer that needs rows at each tick: the result reads them only if they may have changed since. */
  cached<Value>(topics: string[], read: () => Promise<Value>): () => Promise<Value>;
  /**
   * Runs `pass` now, after each change, and at the time that it returns, if it returns a number. It ends when the server
   * stops. With `canWait`, a change is followed by a short pause first, in which the request that made it has the thread.
   */
  loop(name: string, topics: string[], pass: () => Promise<unknown>, options?: { canWait: boolean }): Promise<void>;
}

export function createNotifier(core: Core): Notifier {
  const { clock, settings } = core;
  const emitter = new EventEmitter().setMaxListeners(0);
  const url = settings['database-url'];
  // On SQLite there is no other server to hear from.
  let isListening = !url;
  const tellOthers = url
    ? relayTopics(core, url, {
        onTopic: (topic) => emitter.emit(topic),
        onListening(now) {
          if (now === isListening) return;
          isListening = now;
          emitter.emit(EVERY_TOPIC);
        },
      })
    : undefined;

  const pollMs = () => (isListening ? POLL_MS.listening : POLL_MS.deaf);

  function subscribe(topics: string[], signal: AbortSignal, later: Later = setImmediate): Subscription {
    let isNotified = false;
    let wake = () => {};
    /** The poll counts from the caller's last read, so that a run of short waits gets it too. */
    let readAt = performance.now();
    const listener = () => {
      // The work that made the change goes on first: its caller is waiting, and most waiters are housekeeping.
      if (!isNotified) later(() => isNotified && wake());
      isNotified = true;
    };
    for (const topic of [...topics, EVERY_TOPIC]) emitter.on(topic, listener);
    signal.addEventListener('abort', listener);

    return {
      async wait(ms = Infinity) {
        const longest = readAt + pollMs() - performance.now();
        if (!isNotified && !signal.aborted) {
          let timer: NodeJS.Timeout | undefined;
          await new Promise<void>((resolve) => {
            wake = resolve;
            timer = setTimeout(resolve, Math.max(0, Math.min(ms, longest)));
          });
          clearTimeout(timer);
        }
        signal.throwIfAborted();
        const mayHaveChanged = isNotified || longest <= ms;
        isNotified = false;
        if (mayHaveChanged) readAt = performance.now();
        return mayHaveChanged;
      },
      [Symbol.dispose]() {
        for (const topic of [...topics, EVERY_TOPIC]) emitter.off(topic, listener);
        signal.removeEventListener('abort', listener);
      },
    };
  }

  return {
    subscribe,

    notify: (db, ...topics) =>
      afterTransaction(db, () => {
        for (const topic of topics) {
          emitter.emit(topic);
          tellOthers?.(topic);
        }
      }),

    async until(topics, read, isDone, { signal, ms = Infinity }) {
      using changes = subscribe(topics, signal);
      const deadline = clock.now() + ms;
      for (;;) {
        const value = await read();
        if (isDone(value) || clock.now() >= deadline) return value;
        await changes.wait(deadline - clock.now());
      }
    },

    cached<Value>(topics: string[], read: () => Promise<Value>) {
      let kept: { value: Promise<Value>; at: number } | undefined;
      const forget = () => {
        kept = undefined;
      };
      for (const topic of [...topics, EVERY_TOPIC]) emitter.on(topic, forget);
      return () => {
        if (!kept || clock.now() - kept.at >= pollMs()) {
          kept = { value: read(), at: clock.now() };
          kept.value.catch(forget);
        }
        return kept.value;
      };
    },

    async loop(name, topics, pass, options) {
      using changes = subscribe(topics, core.signal, options?.canWait ? afterGap : undefined);
      while (!core.signal.aborted) {
        let dueAt = 0;
        const passed = pass().then((next) => {
          dueAt = typeof next === 'number' ? next : Infinity;
        });
        await inBackground(core, name, passed);
        const ms = dueAt > clock.now() ? dueAt - clock.now() : LOOP_RETRY_MS;
        await pause(LOOP_GAP_MS, core.signal)
          .then(() => changes.wait(ms - LOOP_GAP_MS))
          .catch(() => {});
      }
    },
  };
}
