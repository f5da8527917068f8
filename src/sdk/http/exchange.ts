export type Body = string | Uint8Array | AsyncIterable<Uint8Array>;

/** Headers, by their names in lower case. */
export type Headers = Record<string, string>;

export interface Request {
  method: string;
  headers: Headers;
  body?: Body;
  /** Pins the server's certificate: no other is accepted, and host names are not checked. */
  certificate?: string;
  signal?: AbortSignal;
  /** The reader is done with each chunk of the reply once it asks for the next, so its memory may be used again. */
  transient?: boolean;
}

export interface Response {
  status: number;
  /** It can be read once. Leaving it early closes the connection. */
  body: AsyncIterable<Uint8Array>;
  /** Known once the body has ended. */
  trailer(name: string): string | undefined;
  unref(): void;
}

/**
 * Sends one request, and resolves with the head of its reply, whatever the status. It rejects with the signal's reason,
 * with the body's own error, or with `Broken`.
 */
export type Exchange = (url: URL, request: Request) => Promise<Response>;

export const CONNECT_TIMEOUT_MS = 10_000;

export function isStream(body: Body | undefined): body is AsyncIterable<Uint8Array> {
  return typeof body === 'object' && !(body instanceof Uint8Array);
}

/** Resolves once the stream takes more, or never will. */
export function drained(stream: NodeJS.EventEmitter): Promise<void> {
  return new Promise((resolve) => {
    function done(): void {
      stream.off('drain', done).off('close', done);
      resolve();
    }
    stream.on('drain', done).on('close', done);
  });
}
