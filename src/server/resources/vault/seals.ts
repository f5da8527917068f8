import { SandpenError } from '../../../api/errors.js';
import type { AddedHeaders } from '../../../api/fields.js';
import type { Actor } from '../../platform/calls.js';
import type { Keyring } from './keyring.js';

/** Managed variables by name. A value is plain text as a caller gives it, and sealed wherever it is stored. */
export type Variables = Record<string, string | { sealed: string }>;

export function variableContext(org_id: string, name: string): string {
  return JSON.stringify(['variable', org_id, name]);
}

/** Values are bound to their org and name only, so a fork or an environment can copy them without opening them. */
export function createVariableSeal(keyring: Keyring) {
  function open(org_id: string, name: string, sealed: string): string {
    const value = keyring.open(sealed, variableContext(org_id, name));
    if (value !== undefined) return value;
    const hint = "Restore master.key in the server's keys folder.";
    throw new SandpenError('setup_failed', `The variable ${name} cannot be decrypted.`, hint);
  }

  return {
    /** Values that are sealed already stay as they are. */
    seal: (org_id: string, variables: Variables): Variables =>
      Object.fromEntries(
        Object.entries(variables).map(([name, value]) => [
          name,
          typeof value === 'string' ? { sealed: keyring.seal(value, variableContext(org_id, name)) } : value,
        ]),
      ),
    open: (org_id: string, variables: Variables): Record<string, string> =>
      Object.fromEntries(
        Object.entries(variables).map(([name, value]) => [
          name,
          typeof value === 'string' ? value : open(org_id, name, value.sealed),
        ]),
      ),
  };
}

/** The headers that the proxy sets for one host of a box. They are mostly credentials, and are kept as such. */
export interface SealedHeaders {
  host: string;
  names: string[];
  sealed: string;
  /** The API key of the caller who set these headers. */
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
