import { createHmac, randomUUID } from 'node:crypto';
import { SandpenError } from '../../../api/errors.js';
import type { Identity } from '../../platform/calls.js';
import type { Core } from '../../platform/core.js';
import { prepare } from '../../platform/database/prepared.js';
import type { Tables } from '../../platform/database/schema.js';
import { type IdKind, newId, newSecret, sha256 } from '../../platform/util/ids.js';

const REMEMBERED_MS = 24 * 3600_000;

export interface Attempt {
  idempotencyKey: string | undefined;
  /** Something that only the sender knows: its key, or its bootstrap token. */
  credential: string;
  /** The route and the body. */
  request: string;
}

const insertAttempt = prepare((db, row: Tables['idempotency']) =>
  db
    .insertInto('idempotency')
    .values(row)
    .onConflict((conflict) => conflict.doNothing()),
);

/**
 * No reply is stored. A retry gets the id of the first attempt, and each feature finds or finishes the row with
 * that id. The secret is derived again from the sender's credential, so the database never holds it.
 */
export async function identify({ db, clock }: Core, kind: IdKind, attempt: Attempt): Promise<Identity> {
  const { idempotencyKey, credential, request } = attempt;
  if (idempotencyKey === undefined) return { id: newId(kind), secret: newSecret() };
  const hash = sha256(`${idempotencyKey}\n${credential}`);
  const fingerprint = sha256(`${credential}\n${request}`);
  const row = { hash, fingerprint, resource_id: newId(kind), salt: randomUUID(), created_at: clock.now() };
  const isFirst = await insertAttempt.run(db, row);
  const first = isFirst
    ? row
    : await db.selectFrom('idempotency').selectAll().where('hash', '=', hash).executeTakeFirstOrThrow();
  if (first.fingerprint !== fingerprint) {
    throw new SandpenError('idempotency_conflict', 'This Idempotency-Key was used for a different request.');
  }
  return {
    id: first.resource_id,
    get secret() {
      return createHmac('sha256', first.salt).update(credential).digest('hex');
    },
  };
}

export async function forgetOldAttempts({ db, clock }: Core): Promise<void> {
  await db
    .deleteFrom('idempotency')
    .where('created_at', '<', clock.now() - REMEMBERED_MS)
    .execute();
}
