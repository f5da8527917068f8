import type { Core } from '../../platform/core.js';
import type { BoxPort } from './tickets.js';

/** The box and port that a Host header names. No request with such a name ever reaches the API. */
export function boxPortOf({ settings }: Pick<Core, 'settings'>, host = ''): BoxPort | undefined {
  const [, port, box_id, domain] = /^(\d{1,5})-([a-z0-9]+)\.(.+?)\.?(?::\d+)?$/.exec(host.toLowerCase()) ?? [];
  return box_id && domain === settings['gate-domain'] ? { box_id, port: Number(port) } : undefined;
}

/** `apiOrigin` is how the caller reaches the API, which is where the gate is too. */
export function originOf({ settings, ports }: Core, { box_id, port }: BoxPort, apiOrigin: string): string {
  const domain = settings['gate-domain'];
  // A name under localhost does not go through whatever stands behind the public URL.
  const direct = domain === 'localhost' && settings['public-url'];
  const url = new URL(direct ? `${settings['tls-cert'] ? 'https' : 'http'}://localhost:${ports[0]}` : apiOrigin);
  url.hostname = `${port}-${box_id}.${domain}`;
  return url.origin;
}
