import { createCipheriv, createDecipheriv, hkdfSync, randomBytes } from 'node:crypto';
import { existsSync, mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { messageOf, SandpenError } from '../../../api/errors.js';
import { readIfPresent } from '../../../api/home.js';
import { writePrivately } from '../../platform/util/files.js';
import { newSecret } from '../../platform/util/ids.js';

/** A folder of the server's own keys. One that the operator gave is shared, so no server may add to it. */
export interface KeyFolder {
  path: string;
  given: boolean;
}

export function keyFolderOf(given: string | undefined, dataDir: string): KeyFolder {
  return { path: given ?? join(dataDir, 'keys'), given: given !== undefined };
}

export function readKey({ path }: KeyFolder, name: string): string {
  const hint = `To add what it lacks: sandpen server keys ${path}`;
  let content: string | undefined;
  try {
    content = readIfPresent(join(path, name));
  } catch (cause) {
    const message = `${join(path, name)} cannot be read: ${messageOf(cause)}`;
    throw new SandpenError('setup_failed', message, "Let the server's user read it.", { cause });
  }
  if (content === undefined) throw new SandpenError('setup_failed', `The keys folder ${path} has no ${name}.`, hint);
  return content.trim();
}

export function lacksKey({ path, given }: KeyFolder, name: string): boolean {
  return !given && !existsSync(join(path, name));
}

export function writeKey({ path }: KeyFolder, name: string, content: string): void {
  mkdirSync(path, { recursive: true, mode: 0o700 });
  writePrivately(join(path, name), `${content.trim()}\n`);
}

export const MASTER_KEY = 'master.key';
/** Earlier master keys, one to a line. The file stays until all that they sealed has been sealed again. */
const RETIRED_KEYS = 'retired.keys';

const NONCE_BYTES = 12;
const TAG_BYTES = 16;

/** The server's own keys. They are in a folder, and never in the database. */
export type Keyring = ReturnType<typeof openKeyring>;

function derive(master: string, purpose: string): Uint8Array {
  return new Uint8Array(hkdfSync('sha256', Buffer.from(master, 'hex'), '', purpose, 32));
}

function encrypt(key: Uint8Array, value: string, context: string): string {
  const nonce = randomBytes(NONCE_BYTES);
  const cipher = createCipheriv('aes-256-gcm', key, nonce).setAAD(Buffer.from(context));
  return Buffer.concat([nonce, cipher.update(value), cipher.final(), cipher.getAuthTag()]).toString('base64');
}

function decrypt(key: Uint8Array, sealed: string, context: string): string | undefined {
  const bytes = Buffer.from(sealed, 'base64');
  try {
    const decipher = createDecipheriv('aes-256-gcm', key, bytes.subarray(0, NONCE_BYTES), { authTagLength: TAG_BYTES });
    decipher.setAAD(Buffer.from(context)).setAuthTag(bytes.subarray(-TAG_BYTES));
    return Buffer.concat([decipher.update(bytes.subarray(NONCE_BYTES, -TAG_BYTES)), decipher.final()]).toString();
  } catch {
    return undefined;
  }
}

function requireIntact(folder: KeyFolder, name: string, key: string): string {
  if (/^[\da-f]{64}$/.test(key)) return key;
  const hint = 'Restore it. If you delete it, every secret must be set again.';
  throw new SandpenError('setup_failed', `${join(folder.path, name)} is damaged.`, hint);
}

function readMasterKey(folder: KeyFolder): string {
  return requireIntact(folder, MASTER_KEY, readKey(folder, MASTER_KEY));
}

function readRetiredKeys(folder: KeyFolder): string[] {
  if (!existsSync(join(folder.path, RETIRED_KEYS))) return [];
  return readKey(folder, RETIRED_KEYS)
    .split(/\s+/)
    .map((key) => requireIntact(folder, RETIRED_KEYS, key));
}

/** Servers take up the new key as they start. The old one is saved first, so a crash between the writes loses nothing. */
export function rotateMasterKey(folder: KeyFolder): void {
  writeKey(folder, RETIRED_KEYS, [readMasterKey(folder), ...readRetiredKeys(folder)].join('\n'));
  writeKey(folder, MASTER_KEY, newSecret());
}

export function openKeyring(folder: KeyFolder) {
  if (lacksKey(folder, MASTER_KEY)) writeKey(folder, MASTER_KEY, newSecret());
  const master = readMasterKey(folder);
  const current = derive(master, 'vault');
  const retired = readRetiredKeys(folder).map((key) => derive(key, 'vault'));

  function openRetired(sealed: string, context: string): string | undefined {
    return retired.map((key) => decrypt(key, sealed, context)).find((value) => value !== undefined);
  }

  return {
    /** Tells one keyring from another, and opens nothing. */
    fingerprint: Buffer.from(derive(master, 'fingerprint')).toString('hex'),
    ticketKey: derive(master, 'tickets'),
    hasRetiredKeys: retired.length > 0,
    /** `context` is authenticated data: the result decrypts only with the same context. */
    seal: (value: string, context: string): string => encrypt(current, value, context),
    open: (sealed: string, context: string): string | undefined =>
      decrypt(current, sealed, context) ?? openRetired(sealed, context),
    /** Moves a value from a retired key to the master key. Any other value comes back unchanged. */
    reseal(sealed: string, context: string): string {
      const value = openRetired(sealed, context);
      return value === undefined ? sealed : encrypt(current, value, context);
    },
    /** Does nothing in a folder that the operator gave, where servers do not write. */
    forgetRetiredKeys(): void {
      // If the key was rotated again while this server started, the file now holds the key that is in use.
      if (!folder.given && readMasterKey(folder) === master) rmSync(join(folder.path, RETIRED_KEYS), { force: true });
    },
  };
}
