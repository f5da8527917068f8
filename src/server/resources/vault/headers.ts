import { SandpenError } from '../../../api/errors.js';
import type { AddedHeaders } from '../../../api/fields.js';
import type { Actor } from '../../platform/calls.js';
import type { Keyring } from './keyring.js';

/** The headers that the proxy sets for one host of a box. They are mostly credentials, and are kept as such. */
export interface SealedHeaders {
  host: string;
  names: string[];
  sealed: string;
  /** The key that gave them. */
  key_id: string | null;
}

export const headerContext = (org_id: string, { host, key_id }: Pick<SealedHeaders, 'host' | 'key_id'>) =>
  JSON.stringify(['headers', org_id, host, key_id]);

export function createHeaderSeal(keyring: Keyring) {
  return {
    seal: ({ org_id, key_id }: Actor, asked: AddedHeaders): SealedHeaders[] =>
      asked.map(({ host, headers }) => ({
        host,
        names: Object.keys(headers),
        sealed: keyring.seal(JSON.stringify(headers), headerContext(org_id, { host, key_id })),
        key_id,
      })),

    open(org_id: string, stored: SealedHeaders): Record<string, string> {
      const json = keyring.open(stored.sealed, headerContext(org_id, stored));
      if (json !== undefined) return JSON.parse(json);
      const hint = "Restore master.key in the server's keys folder, or set them again.";
      throw new SandpenError('setup_failed', `The headers for ${stored.host} cannot be decrypted.`, hint);
    },
  };
}
