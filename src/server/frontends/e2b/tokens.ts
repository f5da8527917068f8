import { createHash, createHmac, timingSafeEqual } from 'node:crypto';
import type { Caller } from '../../platform/calls.js';
import type { Core } from '../../platform/core.js';
import type { Database } from '../../platform/database/schema.js';
import { callerOfKey, refusalOf } from '../../resources/auth/keys.js';

/** `access` opens a box's commands and files, and `traffic` its ports. */
type Use = 'access' | 'traffic';

interface TokenSubject {
  box_id: string;
  key_id: string;
}

/** The fields of a signed URL. */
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
  of(use: Use, subject: TokenSubject): string;
  /** Notes that a key was given its tokens, so that its signed URLs can be traced to the box. */
  record(db: Database, subject: TokenSubject): Promise<void>;
  /** The key that a token stands for, if the token is for this use and box. Throws if the key has ended. */
  callerOf(use: Use, box_id: string, token: string | undefined): Promise<Caller | undefined>;
  /** A signed URL does not name its sandbox, so each live token is tried. */
  findSigner(signed: Signed): Promise<{ box_id: string; token: string } | undefined>;
}

function isSame(given: string, expected: string): boolean {
  return (
    Buffer.byteLength(given) === Buffer.byteLength(expected) &&
    timingSafeEqual(Buffer.from(given), Buffer.from(expected))
  );
}

export function createTokens({ db, clock }: Core, serverKey: Uint8Array): Tokens {
  const key = createHmac('sha256', serverKey).update('e2b tokens').digest();
  const of: Tokens['of'] = (use, { box_id, key_id }) =>
    `${key_id}.${createHmac('sha256', key).update(`${use} ${box_id} ${key_id}`).digest('hex')}`;

  return {
    of,
    async record(on, subject) {
      const insert = on.insertInto('e2b_tokens').values(subject);
      await insert.onConflict((conflict) => conflict.doNothing()).execute();
    },

    async callerOf(use, box_id, token = '') {
      const [key_id = ''] = token.split('.');
      if (!isSame(token, of(use, { box_id, key_id }))) return undefined;
      const row = await db.selectFrom('keys').selectAll().where('id', '=', key_id).executeTakeFirst();
      const refusal = row && refusalOf(row, clock.now());
      if (refusal) throw refusal;
      return row && callerOfKey(row);
    },

    async findSigner({ path, operation, username, expiration, signature }) {
      if (!/^v1_[\w+/]{43}$/.test(signature)) return undefined;
      const start = createHash('sha256').update(`${path}:${operation}:${username}:`);
      for (const subject of await db.selectFrom('e2b_tokens').selectAll().execute()) {
        const token = of('access', subject);
        const hash = start.copy().update(expiration === undefined ? token : `${token}:${expiration}`);
        if (isSame(`${signature}=`, `v1_${hash.digest('base64')}`)) return { box_id: subject.box_id, token };
      }
      return undefined;
    },
  };
}
