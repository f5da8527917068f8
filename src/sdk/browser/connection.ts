import { SandpenError } from '../../api/errors.js';
import type { Choice, Connection } from '../connection.js';

/** Takes the place of `../connection.ts` in a browser, which has no profiles: the server is the page's own. */
export function chooseConnection({ url = location.origin, apiKey }: Choice): Connection {
  const key = apiKey?.trim();
  if (/[^!-~]/.test(key ?? '')) throw new SandpenError('unauthorized', 'The key holds characters that no key has.');
  return { profile: undefined, locate: async () => ({ url, key }) };
}
