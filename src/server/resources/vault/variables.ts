import { SandpenError } from '../../../api/errors.js';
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
