import type { IncomingHttpHeaders } from 'node:http';
import type { Output, Params, RouteKey, Routes } from '../../api/routes.js';
import type { Scope } from '../../api/scopes.js';
import type { IdKind } from './util/ids.js';

/** Who is acting. With no key, it is the server itself, in that org. */
export interface Actor {
  org_id: string;
  key_id: string | null;
  /** The server chose this step itself, in order to answer the key's request. Its audit entries say so. */
  internal?: true;
}

export interface Caller extends Actor {
  key_id: string;
  scopes: Scope[];
  secrets: string[];
  allow: string[] | null;
  expires_at: number | null;
}

/** The id and secret of what a request creates. A retry with the same `Idempotency-Key` gets the same ones. */
export interface Identity {
  id: string;
  secret: string;
}

/** A request that has been authenticated and validated. */
export interface Call<Key extends RouteKey> {
  caller: Routes[Key]['access'] extends 'public' ? undefined : Caller;
  params: Params<Key>;
  query: Output<Key, 'query'>;
  body: Output<Key, 'body'>;
  upload: AsyncIterable<Uint8Array>;
  headers: IncomingHttpHeaders;
  /** The server's URL, as this client should use it. */
  origin: string;
  /** Aborts when the call is over: it is answered, the client leaves, its key ends or the server stops. */
  signal: AbortSignal;
  /** The caller is done with each chunk of a download before it asks for the next, so the chunks may share memory. */
  transient?: boolean;
  identify(kind: IdKind): Promise<Identity>;
}

export interface Download {
  /** In place of the route's own media type. */
  type?: string;
  /** In bytes. With it, even an HTTP/1.0 client can tell a download that was cut short. */
  length?: number;
  chunks: AsyncIterable<Uint8Array | string> | Iterable<Uint8Array | string>;
}

type Reply<Key extends RouteKey> = Routes[Key] extends { download: string }
  ? Promise<Download>
  : Routes[Key] extends { reply: unknown }
    ? Promise<Output<Key, 'reply'> | (Routes[Key] extends { mayStream: true } ? Download & { type: string } : never)>
    : Promise<void>;

export type Handlers<Key extends RouteKey> = { [Each in Key]: (call: Call<Each>) => Reply<Each> };

/** The handlers for one of the route tables in src/api. */
export type HandlersOf<Table> = Handlers<keyof Table & RouteKey>;

export function theServer({ org_id }: { org_id: string }): Actor {
  return { org_id, key_id: null };
}

/** The chunks of a download in newline-delimited JSON. */
export async function* asLines(events: AsyncIterable<object>): AsyncGenerator<string> {
  for await (const event of events) yield `${JSON.stringify(event)}\n`;
}
