import type { IncomingMessage } from 'node:http';
import { messageOf, SandpenError } from '../../../api/errors.js';
import { VERSION } from '../../../api/version.js';
import { type Dialler, destinationOf } from '../../platform/net/dialler.js';
import { RetryableError } from '../../platform/util/async.js';
import type { Access } from './access.js';

const MAX_REDIRECTS = 5;
const QUIET_MS = 60_000;
const REDIRECTS = [301, 302, 303, 307, 308];

/** A failure of the registry or the network, which another attempt may not meet. */
export const transientFailure = (message: string) => new RetryableError('upstream_failed', message, 'Try again.');

export interface Answer {
  /** Where it came from, after any redirects. */
  url: URL;
  status: number;
  challenges: string[];
  digest: string | undefined;
  body: AsyncIterable<Uint8Array>;
  discard(): void;
}

export type Get = (
  url: URL,
  headers: { accept?: string; authorization?: string },
  signal: AbortSignal,
) => Promise<Answer>;

export function isLoopback({ hostname }: URL): boolean {
  return /^(127(\.\d+){3}|\[::1\]|(.+\.)?localhost)$/.test(hostname);
}

/** Checks each redirect against the rules. `authorization` goes only to the origin that it was given for. */
export function createGet(dialler: Dialler, access: Access, registry: URL): Get {
  function requirePermitted(url: URL, hasCredential: boolean): void {
    const to = destinationOf(url);
    access.requireAllowed(to);
    if (url.protocol === 'https:') return;
    // Through the operator's proxy, even a request for loopback would cross the network.
    if (isLoopback(registry) && isLoopback(url) && !(hasCredential && dialler.http(to).viaProxy)) return;
    const hint = 'Only a registry on loopback, reached with no proxy, may do without HTTPS.';
    throw new SandpenError('refused', `Sandpen refused plain HTTP to ${url.host}.`, hint);
  }

  async function send(url: URL, headers: Record<string, string>, signal: AbortSignal): Promise<IncomingMessage> {
    const quiet = new AbortController();
    const timer = setTimeout(() => quiet.abort(transientFailure(`${url.host} does not answer.`)), QUIET_MS);
    return dialler
      .request(url, { headers, signal: AbortSignal.any([signal, quiet.signal]) })
      .finally(() => clearTimeout(timer));
  }

  return async (first, { accept = '*/*', authorization }, signal) => {
    for (let hops = 0, url = first; hops <= MAX_REDIRECTS; hops++) {
      const credential = url.origin === first.origin && authorization ? { authorization } : undefined;
      requirePermitted(url, credential !== undefined);
      const incoming = await send(url, { accept, 'user-agent': `sandpen/${VERSION}`, ...credential }, signal);
      const { statusCode: status = 0, headers, headersDistinct } = incoming.on('error', () => {});
      if (!REDIRECTS.includes(status) || !headers.location || !URL.canParse(headers.location, url.href)) {
        return {
          url,
          status,
          challenges: headersDistinct['www-authenticate'] ?? [],
          digest: headers['docker-content-digest']?.toString(),
          body: bodyOf(incoming, url, signal),
          discard: () => incoming.destroy(),
        };
      }
      incoming.destroy();
      url = new URL(headers.location, url);
    }
    throw new SandpenError('upstream_failed', `${first.host} redirects more than ${MAX_REDIRECTS} times.`);
  };
}

/** Times out only while it waits for the registry, and not under the reader's back-pressure. */
async function* bodyOf(incoming: IncomingMessage, url: URL, signal: AbortSignal): AsyncGenerator<Uint8Array> {
  const watch = () => setTimeout(() => incoming.destroy(new Error('it went quiet')), QUIET_MS);
  let timer = watch();
  try {
    for await (const chunk of incoming) {
      clearTimeout(timer);
      yield chunk;
      timer = watch();
    }
  } catch (error) {
    signal.throwIfAborted();
    throw transientFailure(`The download from ${url.host} broke: ${messageOf(error)}.`);
  } finally {
    clearTimeout(timer);
  }
}
