import { createHash, createHmac, timingSafeEqual } from 'node:crypto';
import type { Caller } from '../../platform/calls.js';
import type { Core } from '../../platform/core.js';
import type { Database } from '../../platform/database/schema.js';
import { refusalOf, rightsOf } from '../../resources/auth/keys.js';

/** `access` opens a box's commands and files, and `traffic` its ports. */
type Use = 'access' | 'traffic';

interface Holding {
  box_id: string;
  key_id: string;
}

/** What a signed URL says of itself. */
interface Signed {
  path: string;
  operation: 'read' | 'write';
  username: string;
  expiration: string | undefined;
  signature: string;
}

/**
 * The package sends its key only to make or find a sandbox, and a token after that. A token stands for one key at one
 * box, and ends with that key.
 */
export interface Tokens {
  of(use: Use, holding: Holding): string;
  /** Notes that a key was given its tokens, so that its signed URLs can be traced to the box. */
  record(db: Database, holding: Holding): Promise<void>;
  /** The key that a token stands for, if the token is for this use and box. Throws if the key has ended. */
  callerOf(use: Use, box_id: string, token: string | undefined): Promise<Caller | undefined>;
  /** A signed URL does not name its sandbox, so each live token is tried. */
  findSigner(signed: Signed): Promise<{ box_id: string; token: string } | undefined>;
}

function isSame(given: string, expected: string): boolean {
  const [a, b] = [Buffer.from(given), Buffer.from(expected)];
  return a.length === b.length && timingSafeEqual(a, b);
}

export function createTokens({ db, clock }: Core, serverKey: Uint8Array): Tokens {
  const key = createHmac('sha256', serverKey).update('e2b tokens').digest();
  const of: Tokens['of'] = (use, { box_id, key_id }) =>
    `${key_id}.${createHmac('sha256', key).update(`${use} ${box_id} ${key_id}`).digest('hex')}`;

  return {
    of,
    async record(on, holding) {
      const insert = on.insertInto('e2b_tokens').values(holding);
      await insert.onConflict((conflict) => conflict.doNothing()).execute();
    },

    async callerOf(use, box_id, token = '') {
      const [key_id = ''] = token.split('.');
      if (!isSame(token, of(use, { box_id, key_id }))) return undefined;
      const row = await db.selectFrom('keys').selectAll().where('id', '=', key_id).executeTakeFirst();
      const refusal = row && refusalOf(row, clock.now());
      if (refusal) throw refusal;
      return row && { org_id: row.org_id, key_id, ...rightsOf(row), expires_at: row.expires_at };
    },

    async findSigner({ path, operation, username, expiration, signature }) {
      if (!/^v1_[\w+/]{43}$/.test(signature)) return undefined;
      const start = createHash('sha256').update(`${path}:${operation}:${username}:`);
      for (const holding of await db.selectFrom('e2b_tokens').selectAll().execute()) {
        const token = of('access', holding);
        const hash = start.copy().update(expiration === undefined ? token : `${token}:${expiration}`);
        if (isSame(`${signature}=`, `v1_${hash.digest('base64')}`)) return { box_id: holding.box_id, token };
      }
      return undefined;
    },
  };
}
