import { z } from 'zod';
import type { TerminalSize } from '../api/execs.js';
import { Path, pageOf } from '../api/fields.js';
import { FileEntry, FileEvent } from '../api/files.js';
import { LIMITS } from '../api/limits.js';
import type { Signal } from '../api/states.js';
import { ListeningPort, Sample } from '../api/usage.js';
import type { TerminalRequests } from './terminals.js';

// One connection carries one request: `{op, secret, ...fields}`, then its data if it has any. The guest answers with
// the messages below, or with `{error}`. A run of data frames always ends with a message, so a cut is never an end.

/** All that makes a box one particular box. */
export interface Claim {
  identity: { box_id: string; org_id: string; name: string | null };
  host_secret: string;
  /** The image knows nothing of Sandpen, and needs its user and folders. */
  foreign_image: boolean;
  env: Record<string, string>;
  /** The shared folders, to which the guest opens the way. */
  folders?: string[];
  /** The rules only tell the guest which names to answer for. The proxy decides. */
  egress: { token: string; rules: string[]; certificates?: string };
}

/**
 * The first line of each connection to the egress proxy. With no host, a client of the proxy speaks next. With a host
 * and port, the bytes are for there. With a host alone, the guest only reports a name that it would not resolve.
 */
export const Greeting = z.object({
  token: z.string().regex(/^[a-z0-9.]+$/),
  host: z.string().optional(),
  port: z.int().min(1).max(65_535).optional(),
});
export type Greeting = z.output<typeof Greeting>;

export interface ExecSpec {
  command: string[] | string;
  cwd: string;
  env: Record<string, string>;
  user: string;
  timeout?: number;
  stdin: boolean;
  tty?: TerminalSize;
  /** Hold the command back, as for a reader that is on its way. */
  hold: boolean;
  /** It does not keep its box awake. */
  background?: boolean;
  with_pid?: boolean;
}

export interface WatchSpec {
  path: string;
  recursive: boolean;
  entries: boolean;
}

export interface GuestRequests extends TerminalRequests {
  /** Runs a command to no purpose, so that the first real one finds the code compiled and paged in. */
  warm: object;
  claim: Claim;
  freeze: object;
  thaw: object;
  /** Starts the command unless this id has been started. Answers `started`, and at the end `exit`, the tail and `done`. */
  'exec.watch': { id: string; spec: ExecSpec };
  /** Answers with data, a `skip` wherever bytes were dropped, and `done`. */
  'exec.read': {
    id: string;
    offset: number;
    follow: boolean;
    /** If this reader drops it will not be back, so no place is kept for it. */
    once?: boolean;
  };
  /** Answers `peek`, the tail so far and `done`. */
  'exec.peek': { id: string };
  /** The reader that the command was being held back for is not coming. */
  'exec.unhold': { id: string };
  'exec.stdin': { id: string; writer?: string; offset?: number; close: boolean };
  /** Here and below, what has a `token` is done once, however often it is asked for. */
  'exec.signal': { id: string; signal: Signal; token?: string };
  'exec.resize': { id: string; size: TerminalSize };
  'exec.kill': { id: string; grace: number };
  /** Answers `done`. After one newline from the server, the connection is the port's, with no frames. */
  'port.connect': { port: number };
  'port.list': object;
  usage: object;
  'file.list': { path: string; limit: number; cursor?: string };
  'file.stat': { path: string; follow?: boolean };
  'file.read': { path: string };
  'file.write': {
    path: string;
    mode?: number;
    modified_at?: string;
    user?: string;
    attributes?: Record<string, string>;
    /** Refuse if the path exists. */
    exclusive?: boolean;
  };
  'file.mkdir': { path: string; user?: string };
  'file.move': { path: string; to: string; user?: string; token?: string };
  'file.remove': { path: string; recursive: boolean };
  /** Answers `done` once it watches, and then `fileEvents` for as long as the connection lasts. */
  'file.watch': WatchSpec;
  /** A watch that outlives its connection, for a client that polls. `take` answers `fileEvents`. */
  'watcher.open': WatchSpec & { id: string };
  'watcher.take': { id: string };
  'watcher.close': { id: string };
  'user.find': { user: string };
  'archive.read': { path: string };
  'archive.write': { path: string };
}
export type GuestOp = keyof GuestRequests;

const Offset = z.int().min(0);
/** A guest from an older bundle names no owners. */
const Entry = FileEntry.extend({ owner: z.string().default(''), group: z.string().default('') });

/** The length is checked first, since a complaint is kept for each field of each item. */
const atMost = <Item extends z.ZodType>(count: number, item: Item) =>
  z.array(z.unknown()).max(count).pipe(z.array(item));
/** It may be stored, and PostgreSQL takes no NUL. */
const words = (length: number) =>
  z
    .string()
    .max(length)
    .overwrite((said) => said.replaceAll('\0', ''));

/** The guest is untrusted: the server takes nothing from it that has not passed one of these. */
export const guestReplies = {
  error: z.object({
    error: z.object({
      code: z.enum([
        'invalid_request',
        'not_found',
        'already_exists',
        'wrong_state',
        'file_error',
        'host_full',
        'process_limit',
        'port_closed',
      ]),
      message: words(10_000),
      hint: words(1000),
    }),
  }),
  done: z.strictObject({}),
  started: z.strictObject({ pid: z.int32().min(1).optional() }),
  exit: z.object({
    exit_code: z.int().min(0).max(255),
    reason: z.enum(['timed_out', 'killed', 'out_of_memory', 'host_out_of_memory', 'process_limit']).nullable(),
    output_bytes: Offset,
  }),
  peek: z.object({ output_bytes: Offset }),
  skipOrDone: z.strictObject({ skip: Offset.optional() }),
  stdin: z.object({ offset: Offset, open: z.boolean() }),
  ports: z.object({ ports: atMost(65_535, ListeningPort.shape.port) }),
  usage: z.object({ samples: atMost(LIMITS.samples, Sample) }),
  entry: Entry,
  entries: pageOf(Entry).extend({ items: atMost(LIMITS.pageSize, Entry) }),
  fileEvents: z.object({ events: atMost(LIMITS.pageSize, FileEvent) }),
  user: z.object({ home: Path }),
};
export type GuestExit = z.output<typeof guestReplies.exit>;
