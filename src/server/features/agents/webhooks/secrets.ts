import { randomBytes } from 'node:crypto';
import { SandpenError } from '../../../../api/errors.js';
import type { Actor } from '../../../platform/calls.js';
import type { Platform } from '../../../platform/index.js';
import type { Keyring } from '../../../resources/vault/keyring.js';

export interface WebhookSecrets {
  /** Makes one on first use. */
  of(org_id: string): Promise<string>;
  rotate(actor: Actor): Promise<string>;
}

export const webhookContext = (org_id: string): string => `webhooks of ${org_id}`;

export function createWebhookSecrets({ db, audit }: Platform, keyring: Keyring): WebhookSecrets {
  async function store(org_id: string, replace: boolean): Promise<string> {
    const fresh = {
      org_id,
      sealed: keyring.seal(`whsec_${randomBytes(32).toString('base64')}`, webhookContext(org_id)),
    };
    const { sealed } = await db
      .insertInto('webhook_secrets')
      .values(fresh)
      .onConflict((conflict) => conflict.column('org_id').doUpdateSet(replace ? fresh : { org_id }))
      .returning('sealed')
      .executeTakeFirstOrThrow();
    const secret = keyring.open(sealed, webhookContext(org_id));
    if (secret) return secret;
    const hint = "Restore the server's master key, or make a new secret: sandpen terminal webhook-secret --rotate";
    throw new SandpenError('setup_failed', 'The webhook secret cannot be decrypted.', hint);
  }

  return {
    of: (org_id) => store(org_id, false),
    async rotate(actor) {
      await audit(db, actor, 'webhook.rotate', actor.org_id);
      return store(actor.org_id, true);
    },
  };
}
