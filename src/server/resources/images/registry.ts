import { hasCode, SandpenError } from '../../../api/errors.js';
import { type Destination, mayReceive, ruleFor } from '../../../api/hosts.js';
import { type Dialler, destinationOf } from '../../platform/net/dialler.js';
import { sha256 } from '../../platform/util/ids.js';
import type { Access } from './access.js';
import { DIGEST, type Fetch, followManifest, type Offer, readDocument, verified } from './formats.js';
import { answersTo } from './login.js';
import type { Reference } from './reference.js';
import { type Answer, createGet, isLoopback, transientFailure } from './requests.js';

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
