import { once } from 'node:events';
import { request as plainRequest } from 'node:http';
import { connect, isIP, type Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { SandpenError } from '../../../api/errors.js';
import { type Destination, normalizeHost } from '../../../api/hosts.js';
import { isInRange } from './address.js';

type Env = Record<string, string | undefined>;

export const bare = (host: string): string => host.replace(/^\[|\]$/g, '');

/** The operator's own proxy for a destination, by the variables that curl reads. */
export function proxyFor(env: Env, scheme: 'http' | 'https', to: Destination): URL | undefined {
  const read = (name: string) => env[name] || env[name.toUpperCase()];
  const text = read(`${scheme}_proxy`);
  if (!text || (read('no_proxy') ?? '').split(/[\s,]+/).some((entry) => exempts(entry, to))) return undefined;
  const url = text.includes('://') ? text : `http://${text}`;
  if (URL.canParse(url) && /^https?:/i.test(url)) return new URL(url);
  const variable = `${scheme.toUpperCase()}_PROXY`;
  const hint = 'Correct it, and restart.';
  throw new SandpenError('upstream_failed', `The server's ${variable} is not an HTTP proxy's URL.`, hint);
}

function exempts(entry: string, { host, port }: Destination): boolean {
  if (entry === '*' || isInRange(bare(host), entry)) return true;
  const [, name = entry, only] = isIP(entry) === 6 ? [entry, `[${entry}]`] : (/^(.*):(\d+)$/.exec(entry) ?? []);
  const domain = normalizeHost(name.replace(/^\*?\./, ''));
  return domain !== undefined && Number(only ?? port) === port && (host === domain || host.endsWith(`.${domain}`));
}

export function credentialsOf({ username, password }: URL): Record<string, string> {
  if (!username) return {};
  const pair = `${decodeURIComponent(username)}:${decodeURIComponent(password)}`;
  return { 'Proxy-Authorization': `Basic ${Buffer.from(pair).toString('base64')}` };
}

/** The operator chose the proxy, so its address is not checked. */
export async function reachProxy(proxy: URL, signal: AbortSignal): Promise<Socket> {
  const secure = proxy.protocol === 'https:';
  const host = bare(proxy.hostname);
  const options = { host, port: Number(proxy.port || (secure ? 443 : 80)), allowHalfOpen: true, noDelay: true };
  const socket = secure ? connectTls({ ...options, servername: isIP(host) ? undefined : host }) : connect(options);
  return established(socket, secure ? 'secureConnect' : 'connect', signal);
}

export async function tunnelThrough(proxy: URL, { host, port }: Destination, signal: AbortSignal): Promise<Socket> {
  const socket = await reachProxy(proxy, signal);
  const path = `${host}:${port}`;
  const headers = { Host: path, ...credentialsOf(proxy) };
  const request = plainRequest({ method: 'CONNECT', path, headers, createConnection: () => socket }).end();
  try {
    const [{ statusCode }, , head] = await once(request, 'connect', { signal });
    if (statusCode !== 200) throw new Error(`the server's own proxy answered ${statusCode}`);
    if (head.length > 0) socket.unshift(head);
    return socket;
  } catch (error) {
    request.on('error', () => {});
    socket.destroy();
    throw error;
  }
}

/** The signal bounds the wait, and does not affect the socket afterwards. */
export async function established<Kind extends Socket>(
  socket: Kind,
  event: string,
  signal: AbortSignal,
): Promise<Kind> {
  // The socket's user learns of an error from its `close` event.
  socket.on('error', () => {});
  try {
    await once(socket, event, { signal });
    return socket;
  } catch (error) {
    socket.destroy();
    throw error;
  }
}
