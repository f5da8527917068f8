import type { IncomingMessage } from 'node:http';
import { z } from 'zod';
import { hasCode, messageOf, SandpenError } from '../../../api/errors.js';
import { type Destination, mayReceive, ruleFor } from '../../../api/hosts.js';
import { VERSION } from '../../../api/version.js';
import { type Dialler, destinationOf } from '../../platform/net/dialler.js';
import { RetryableError } from '../../platform/util/async.js';
import { sha256 } from '../../platform/util/ids.js';
import type { Access } from './access.js';
import { DIGEST, type Fetch, followManifest, type Offer, parseDocument, readDocument, verified } from './formats.js';
import type { Reference } from './reference.js';

/** Token servers that are known to belong to a registry on another host. */
const TOKEN_SERVERS: Record<string, string> = { 'registry-1.docker.io': 'auth.docker.io' };

const MANIFEST_TYPES = [
  'application/vnd.oci.image.index.v1+json',
  'application/vnd.oci.image.manifest.v1+json',
  'application/vnd.docker.distribution.manifest.list.v2+json',
  'application/vnd.docker.distribution.manifest.v2+json',
].join(', ');

export const registryUrl = ({ registry }: Reference): URL => new URL(`https://${registry}`);

/** Reads an image's manifest and config. Its layers are fetched when they are opened. */
export async function readRegistry(
  dialler: Dialler,
  access: Access,
  reference: Reference,
  signal: AbortSignal,
): Promise<Offer> {
  const { repository, version, canonical } = reference;
  const { secret } = access;
  const base = registryUrl(reference);
  const get = createGet(dialler, access, base);
  let authorization: string | undefined;

  /** A token may expire during a pull, so any request may have to log in. */
  async function ask(kind: 'manifests' | 'blobs', name: string, signal: AbortSignal): Promise<Answer> {
    const url = new URL(`/v2/${repository}/${kind}/${name}`, base);
    const accept = kind === 'manifests' ? MANIFEST_TYPES : undefined;
    let answer = await get(url, { accept, authorization }, signal);
    // Only the registry itself may say where a credential goes, not a host that it redirects to.
    if (answer.status === 401 && answer.url.origin === base.origin) {
      answer.discard();
      const credential = secret && mayReceive(secret.hosts, destinationOf(base)) ? secret.reveal() : undefined;
      const { host } = destinationOf(base);
      const mayHave = (to: Destination) =>
        to.host === host || TOKEN_SERVERS[host] === to.host || mayReceive(secret?.hosts ?? [], to);
      for await (const candidate of answersTo(answer.challenges, { get, repository, credential, mayHave }, signal)) {
        authorization = candidate;
        answer = await get(url, { accept, authorization: candidate }, signal);
        if (answer.status !== 401) break;
        answer.discard();
      }
    }
    if (answer.status === 200) return answer;
    answer.discard();
    throw refusal(answer, name);
  }

  /** The registry's own words are left out, since they could repeat a credential. */
  function refusal({ status, url }: Answer, name: string): SandpenError {
    if (status === 404 && name === version)
      return new SandpenError('not_found', `The registry has no image ${canonical}.`, 'Check the name and the tag.');
    if (status === 404)
      return new SandpenError('upstream_failed', `The registry lacks ${name}.`, 'Push the image again.');
    if ((status === 401 || status === 403) && url.origin === base.origin) {
      const how = secret ? `with the secret ${secret.name}` : 'without a credential';
      const store = `sandpen vault set ${secret?.name ?? 'NAME'} --host ${ruleFor(destinationOf(base))}`;
      const hint = `Check the name. If the image is private, store user:password or a token: ${store}`;
      return new SandpenError('forbidden', `The registry refused ${canonical} ${how}.`, hint);
    }
    if (status === 429)
      return new SandpenError(
        'upstream_failed',
        `${url.host} limits the rate of pulls.`,
        'Wait, or pull with --secret.',
      );
    const message = `${url.host} answered with status ${status}.`;
    return status >= 500 ? transientFailure(message) : new SandpenError('upstream_failed', message);
  }

  const top = await ask('manifests', version, signal).catch((error) => {
    if (!isLoopback(base) || !speaksNoTls(error)) throw error;
    base.protocol = 'http:';
    return ask('manifests', version, signal);
  });
  const digest = [version, top.digest].find((each) => DIGEST.test(each ?? ''));
  const bytes = await readDocument(verified(top.body, { digest }, 'The manifest'), 'The manifest');
  const fetch: Fetch = async function* (kind, name, own) {
    yield* (await ask(kind, name, own)).body;
  };
  return followManifest({ bytes, digest: digest ?? `sha256:${sha256(bytes)}` }, fetch, signal);
}

/** An untrusted certificate is not among these errors, so it never leads to a fallback to plain HTTP. */
function speaksNoTls(error: unknown): boolean {
  const cause = error instanceof SandpenError ? error.cause : undefined;
  const codes = [
    'ERR_SSL_WRONG_VERSION_NUMBER',
    'ERR_SSL_PACKET_LENGTH_TOO_LONG',
    'EPROTO',
    'ECONNRESET',
    'ECONNREFUSED',
  ];
  return hasCode(cause, ...codes);
}

const Token = z
  .string()
  .regex(/^[!-~]*$/)
  .nullish();
const TokenReply = z.object({ token: Token, access_token: Token });

interface Login {
  get: Get;
  repository: string;
  /** `user:password`, or a bare token. */
  credential: string | undefined;
  /** Whether a token server may have the credential. */
  mayHave(to: Destination): boolean;
}

/** The Authorization headers that may meet a registry's challenges, best first. */
async function* answersTo(
  challenges: string[],
  { get, repository, credential, mayHave }: Login,
  signal: AbortSignal,
): AsyncGenerator<string> {
  const own = credential && headerFor(credential);
  const bearer = challenges.map((each) => /(?:^|,)\s*Bearer\s+(.*)/i.exec(each)?.[1]).find(Boolean);
  if (own && (!bearer || own.startsWith('Bearer'))) yield own;
  if (!bearer) return;

  const realm = parameterOf(bearer, 'realm') ?? '';
  const service = parameterOf(bearer, 'service');
  if (!URL.canParse(realm))
    throw new SandpenError('upstream_failed', 'The registry asks for a token, and names no place to get one.');
  const url = new URL(realm);
  if (service) url.searchParams.set('service', service);
  // Never the scope that the challenge names: a pull needs no more than this.
  url.searchParams.set('scope', `repository:${repository}:pull`);
  const to = destinationOf(url);
  const withheld = own !== undefined && !mayHave(to);
  const answer = await get(url, { authorization: withheld ? undefined : own }, signal);
  if (answer.status !== 200) {
    answer.discard();
    if (withheld) throw secretWithheld(to);
    if (answer.status === 401 || answer.status === 403) return;
    throw new SandpenError('upstream_failed', `The token server ${url.host} answered ${answer.status}.`, 'Try again.');
  }
  const what = "The token server's reply";
  const { token, access_token } = parseDocument(TokenReply, await readDocument(answer.body, what), what);
  if (token || access_token) yield `Bearer ${token || access_token}`;
  // The caller resumes this generator only if the registry refused that token.
  if (withheld) throw secretWithheld(to);
}

function secretWithheld(to: Destination): SandpenError {
  const message = `The registry wants its secret sent to ${ruleFor(to)}, which is not one of the secret's hosts.`;
  return new SandpenError(
    'forbidden',
    message,
    `If you trust that, store it again with --host ${ruleFor(to)} as well.`,
  );
}

function headerFor(credential: string): string {
  if (credential.includes(':')) return `Basic ${Buffer.from(credential).toString('base64')}`;
  if (Token.safeParse(credential).success) return `Bearer ${credential}`;
  const hint = 'Store it again: sandpen vault set NAME';
  throw new SandpenError('forbidden', "The registry's secret is neither user:password nor a token.", hint);
}

function parameterOf(challenge: string, name: string): string | undefined {
  for (const [, key, quoted, bare] of challenge.matchAll(/\b(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*))/g)) {
    if (key?.toLowerCase() === name) return quoted?.replace(/\\(.)/g, '$1') ?? bare;
  }
  return undefined;
}

const MAX_REDIRECTS = 5;
const QUIET_MS = 60_000;
const REDIRECTS = [301, 302, 303, 307, 308];

/** A failure of the registry or the network, which another attempt may not meet. */
const transientFailure = (message: string) => new RetryableError('upstream_failed', message, 'Try again.');

interface Answer {
  /** Where it came from, after any redirects. */
  url: URL;
  status: number;
  challenges: string[];
  digest: string | undefined;
  body: AsyncIterable<Uint8Array>;
  discard(): void;
}

type Get = (url: URL, headers: { accept?: string; authorization?: string }, signal: AbortSignal) => Promise<Answer>;

function isLoopback({ hostname }: URL): boolean {
  return /^(127(\.\d+){3}|\[::1\]|(.+\.)?localhost)$/.test(hostname);
}

/** Checks each redirect against the rules. `authorization` goes only to the origin that it was given for. */
function createGet(dialler: Dialler, access: Access, registry: URL): Get {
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
