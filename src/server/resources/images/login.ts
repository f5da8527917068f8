import { z } from 'zod';
import { SandpenError } from '../../../api/errors.js';
import { type Destination, ruleFor } from '../../../api/hosts.js';
import { destinationOf } from '../../platform/net/dialler.js';
import { parseDocument, readDocument } from './formats.js';
import type { Get } from './requests.js';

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
export async function* answersTo(
  challenges: string[],
  { get, repository, credential, mayHave }: Login,
  signal: AbortSignal,
): AsyncGenerator<string> {
  const own = credential && headerFor(credential);
  const bearer = challenges.map((each) => /(?:^|,)\s*Bearer\s+(.*)/i.exec(each)?.[1]).find(Boolean);
  if (own && (!bearer || own.startsWith('Bearer'))) yield own;
  if (!bearer) return;

  const [realm = '', service] = ['realm', 'service'].map((name) => parameterOf(bearer, name));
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
