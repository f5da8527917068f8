import type { SandpenError } from '../../../api/errors.js';
import type { Core } from '../../platform/core.js';
import { inBatches } from '../../platform/database/batches.js';
import { refusalOf } from './keys.js';

/** Ends what a key has open when the key ends, since a stream is authenticated only at its start. */
export interface KeyWatch {
  /** Returns how to stop watching. */
  watch(keyId: string, end: (reason: SandpenError) => void): () => void;
  recheck(): Promise<void>;
}

export function createKeyWatch({ db, clock }: Core): KeyWatch {
  const open = new Set<{ keyId: string; end(reason: SandpenError): void }>();
  return {
    watch(keyId, end) {
      const entry = { keyId, end };
      open.add(entry);
      return () => open.delete(entry);
    },
    async recheck() {
      const ids = [...new Set([...open].map(({ keyId }) => keyId))];
      for (const batch of inBatches(ids))
        for (const key of await db.selectFrom('keys').selectAll().where('id', 'in', batch).execute()) {
          const refusal = refusalOf(key, clock.now());
          if (refusal) for (const { keyId, end } of open) if (keyId === key.id) end(refusal);
        }
    },
  };
}
