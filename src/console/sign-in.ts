import { CONSOLE_PATH, CONSOLE_SIGN_IN_PATH } from '../api/console-paths.js';
import { ignore } from '../api/errors.js';
import { send } from '../sdk/browser/http.js';
import { Sandpen } from '../sdk/client.js';
import { token } from './client.js';

const signInUrl = new URL(CONSOLE_SIGN_IN_PATH, location.origin);

async function spend(link: string): Promise<void> {
  const body = JSON.stringify({ code: new URL(link).hash.slice(1) });
  const reply = await send(signInUrl, { method: 'POST', headers: { 'content-type': 'application/json' }, body });
  token.keep((await reply.json<{ token: string }>()).token);
}

/** Signs in, if this page was opened by a link. Returns what went wrong, if anything did. */
export async function followLink(): Promise<unknown> {
  const { href, pathname, hash } = location;
  if (pathname !== CONSOLE_SIGN_IN_PATH) return undefined;
  history.replaceState(null, '', `${CONSOLE_PATH}/`);
  return hash ? spend(href).catch((problem: unknown) => problem) : undefined;
}

/** The key is used for this one request, and is kept nowhere. */
export async function signInWithKey(apiKey: string): Promise<void> {
  await spend((await new Sandpen({ apiKey }).console.link()).link);
}

export async function signOut(): Promise<void> {
  await send(signInUrl, { method: 'DELETE', headers: { authorization: `Bearer ${token.read()}` } }).catch(
    ignore('unauthorized'),
  );
  token.forget();
  sessionStorage.clear();
  location.assign(`${CONSOLE_PATH}/`);
}
