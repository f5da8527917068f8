import type { Terminal } from '@xterm/xterm';
import { hasCode, ignore } from '../../api/errors.js';
import type { Exec } from '../../api/execs.js';
import { concat } from '../../protocol/frames.js';
import type { Command } from '../../sdk/command.js';
import { sleep } from '../../sdk/sleep.js';
import { gapNotice } from '../text.js';

/** Back-pressure: how far the stream may run ahead of what the screen has drawn. */
const AHEAD_BYTES = 256 * 1024;

/** A line of its own, in yellow. The first character cancels an escape sequence that the gap has cut short. */
const gapLine = (bytes: number) => `\x18\r\n\x1b[0;7;33m${gapNotice(bytes)}\x1b[0m\r\n`;

/** A terminal's own answers are escape sequences. So are some keys, and a bracketed paste. */
const mayBeAnswer = (text: string) => text.startsWith('\x1b') && !text.startsWith('\x1b[200~');

/** Aborts when the tab is hidden. A hidden tab gives its connection back, since all tabs share six. */
async function whileSeen(signal: AbortSignal): Promise<AbortSignal> {
  const change = (listener: () => void) =>
    document.addEventListener('visibilitychange', listener, { once: true, signal });
  if (document.hidden) await new Promise<void>(change);
  const hidden = new AbortController();
  change(() => hidden.abort());
  return AbortSignal.any([signal, hidden.signal]);
}

/** Batches the keys that are typed while a request is in flight, and sends them even if the screen has closed. */
function keyboardOf(command: Command, fail: (error: unknown) => void): (keys: Uint8Array) => void {
  const waiting: Uint8Array[] = [];
  let sending = false;
  return async (keys) => {
    waiting.push(keys);
    if (sending) return;
    sending = true;
    while (waiting.length > 0) await command.write(concat(waiting.splice(0))).catch(fail);
    sending = false;
  };
}

export interface Opened {
  command: Command;
  /** The command has been shown before, and its output so far is history. */
  replay: boolean;
}

interface Options {
  signal: AbortSignal;
  onError(error: unknown): void;
}

/** Joins a screen to a command until that ends, through restarts of the server and for however long it is away. */
export async function connect(screen: Terminal, opening: Promise<Opened>, { signal, onError }: Options): Promise<Exec> {
  const early: string[] = [];
  const beforeOpen = screen.onData((text) => early.push(text));
  const { command, replay } = await opening.finally(() => beforeOpen.dispose());
  const send = keyboardOf(command, onError);
  const type = (text: string) => send(new TextEncoder().encode(text));
  const draw = (data: Uint8Array | string) => new Promise<void>((drawn) => screen.write(data, drawn));
  let offset = 0;
  let drawnTo = 0;

  async function show(follow: boolean): Promise<Exec> {
    for (;;) {
      const seen = await whileSeen(signal);
      try {
        for await (const event of command.output({ offset, follow, signal: seen })) {
          if (event.type === 'end') return await draw('').then(() => event.exec);
          offset = event.offset + (event.type === 'gap' ? event.bytes : event.data.length);
          screen.write(event.type === 'gap' ? gapLine(event.bytes) : event.data);
          if (offset - drawnTo > AHEAD_BYTES) drawnTo = await draw('').then(() => offset);
        }
      } catch (error) {
        signal.throwIfAborted();
        if (!seen.aborted) await sleep(1000, signal).then(() => ignore('unreachable')(error));
      }
    }
  }

  // Replayed output may hold terminal queries. xterm's answers to them must not be sent to the command again.
  const duringReplay = [
    screen.onKey(({ key }) => mayBeAnswer(key) && early.push(key)),
    screen.onData((text) => mayBeAnswer(text) || early.push(text)),
  ];
  if (replay) await show(false);
  for (const listener of duringReplay) listener.dispose();
  if (early.length > 0) type(early.join(''));

  const resize = () =>
    command
      .resize({ cols: screen.cols, rows: screen.rows })
      .catch((error) => hasCode(error, 'unreachable') || onError(error));
  screen.onData(type);
  screen.onBinary((bytes) => send(Uint8Array.from(bytes, (byte) => byte.charCodeAt(0))));
  screen.onResize(resize);
  resize();
  return show(true);
}
