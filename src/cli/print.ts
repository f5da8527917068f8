import { once } from 'node:events';
import { hasCode, messageOf, SandpenError } from '../api/errors.js';
import type { Page } from '../api/fields.js';
import { formatDuration, formatSize } from '../api/units.js';
import { explainFileError } from '../protocol/file-errors.js';
import type { CopyOptions } from '../sdk/copy.js';
import type { LeftOut, Uploaded } from '../sdk/upload-types.js';

type Cell = string | number | boolean | null | undefined;

/** Names and messages may come from a box, which must not be able to steer a person's terminal. */
export function plain(text: string): string {
  return text.replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, (found) =>
    `\\u${found.charCodeAt(0).toString(16).padStart(4, '0')}`.replace('\\u000a', '\\n'),
  );
}

export const plainLines = (text: string): string => text.split('\n').map(plain).join('\n');

let lineEnd = '\n';

/** On a raw terminal, a line feed alone does not return to the first column. */
export function setRawNotes(raw: boolean): void {
  lineEnd = raw && process.stderr.isTTY ? '\r\n' : '\n';
}

/** All that is not data goes to stderr. */
export function note(text: string): void {
  process.stderr.write(`${text.split('\n').map(plain).join(lineEnd)}${lineEnd}`);
}

export function asSandpenError(thrown: unknown): SandpenError {
  const error = explainFileError(thrown, 'on this machine');
  // The server's bundle has its own copy of the class, so `instanceof` would miss its errors.
  if (error instanceof Error && error.name === 'SandpenError') return error as SandpenError;
  if (hasCode(error, 'ERR_REQUIRE_ESM'))
    return new SandpenError('setup_failed', `Node ${process.version} is too old.`, 'Use 20.19, or 22.12 or newer.');
  return new SandpenError('internal', messageOf(error), 'This is a fault in Sandpen. SANDPEN_DEBUG=1 shows where.', {
    cause: error,
  });
}

export function report({ code, message, hint, request_id, cause }: SandpenError, json: boolean): void {
  const where = code === 'internal' && request_id ? ` (request ${request_id})` : '';
  note(json ? JSON.stringify({ error: { code, message, hint, request_id } }) : `sandpen: ${message}${where}\n${hint}`);
  if (process.env.SANDPEN_DEBUG && cause instanceof Error) note(cause.stack ?? '');
}

function align(rows: Cell[][]): string {
  const texts = rows.map((row) => row.map((cell) => plain(`${cell ?? '-'}`)));
  const widths = texts.reduce<number[]>(
    (widest, row) => row.map((text, at) => Math.max(text.length, widest[at] ?? 0)),
    [],
  );
  return texts
    .map((row) =>
      row
        .map((text, at) => text.padEnd(widths[at] ?? 0))
        .join('  ')
        .trimEnd(),
    )
    .join('\n');
}

/** With no items, it prints `empty` as a note instead. */
export function table<Item>(
  columns: Record<string, (item: Item) => Cell>,
  empty: string,
): (page: Page<Item>) => string | undefined {
  return ({ items }) => {
    if (items.length > 0)
      return align([Object.keys(columns), ...items.map((item) => Object.values(columns).map((cell) => cell(item)))]);
    note(empty);
    return undefined;
  };
}

/** One line for each field that has a value. */
export function fields(record: Record<string, Cell>): string {
  return align(Object.entries(record).filter(([, value]) => value !== null && value !== undefined && value !== ''));
}

export function pairs(record: Record<string, string>): string {
  const texts = Object.entries(record).map(([name, value]) => `${name}=${value}`);
  return texts.join(' ');
}

export function ago(time: string): string {
  const seconds = Math.max(1, (Date.now() - Date.parse(time)) / 1000);
  return `${formatDuration(seconds).replace(/\.\d+/, '')} ago`;
}

/** Names, on stderr, the credentials that an upload left out. */
export function noteLeftOut({ left_out = [], notes = [] }: Partial<Uploaded>): void {
  for (const text of notes) note(`sandpen: warning: ${text}`);
  const pathsOf = (kind: LeftOut['what']) =>
    left_out.filter(({ what }) => what === kind).map(({ path }) => plain(path));
  const files = pathsOf('file');
  const gitFiles = pathsOf('credentials');
  if (files.length > 0) note(`sandpen: left out credential files (--include GLOB sends one): ${files.join(', ')}`);
  if (gitFiles.length > 0) note(`sandpen: left out the credentials of git remotes in: ${gitFiles.join(', ')}`);
}

const QUIET_MS = 500;
const REDRAW_MS = 100;
const WIDTH = 24;

function progressLine(bytes: number, total: number | undefined, seconds: number): string {
  const speed = `${formatSize(Math.round(bytes / seconds))}/s`;
  if (!total) return `${formatSize(bytes)}  ${speed}`;
  const share = Math.min(1, bytes / total);
  const bar = '█'.repeat(Math.round(share * WIDTH)).padEnd(WIDTH, '░');
  return `${bar} ${Math.floor(share * 100)}%  ${formatSize(bytes)} of ${formatSize(total)}  ${speed}`;
}

/** Shows a bar on a terminal, once a copy has turned out to be long. */
export async function withProgress<Result>(copy: (options: CopyOptions) => Promise<Result>): Promise<Result> {
  const began = performance.now();
  let drawn = 0;
  function on_progress(bytes: number, total: number | undefined): void {
    const ms = performance.now() - began;
    if (ms < Math.max(QUIET_MS, drawn + REDRAW_MS)) return;
    drawn = ms;
    process.stderr.write(`\r${progressLine(bytes, total, ms / 1000)}\x1b[K`);
  }
  // A signal aborts the copy and not the process, so that the copy can remove its partial file.
  const interrupted = new AbortController();
  const interrupt = () =>
    interrupted.abort(new SandpenError('file_error', 'The copy was interrupted.', 'Run it again.'));
  process.once('SIGINT', interrupt).once('SIGTERM', interrupt);
  try {
    return await copy({ signal: interrupted.signal, ...(process.stderr.isTTY && { on_progress }) });
  } finally {
    process.off('SIGINT', interrupt).off('SIGTERM', interrupt);
    if (drawn) process.stderr.write('\r\x1b[K');
  }
}

export async function openInBrowser(link: string): Promise<void> {
  const { spawn } = await import('node:child_process');
  const openers: Partial<Record<NodeJS.Platform, string[]>> = {
    darwin: ['open'],
    win32: ['rundll32', 'url.dll,FileProtocolHandler'],
  };
  const [program = 'xdg-open', ...args] = process.env.BROWSER
    ? [process.env.BROWSER]
    : (openers[process.platform] ?? []);
  await once(spawn(program, [...args, link], { detached: true, stdio: 'ignore' }), 'spawn').catch(() => {
    note('No browser could be started here. Open the link in one.');
  });
}
