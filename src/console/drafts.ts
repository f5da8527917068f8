import { base64url, CompactEncrypt, compactDecrypt } from 'jose';
import { CONSOLE_DRAFTS_PATH, type DraftsSecret } from '../api/console-paths.js';
import { send } from '../sdk/browser/http.js';
import { bindTab } from './tab-key.js';

// What a person typed outlives their sign-in, so the browser stores it encrypted. The server gives a key's secret only to
// a live sign-in of that key, and the page keeps it in memory alone.

let owner: { key_id: string; secret: Uint8Array } | undefined;
let opened: Promise<unknown> | undefined;
const loaders: (() => Promise<unknown>)[] = [];

async function open(token: string): Promise<void> {
  const headers = { authorization: `Bearer ${token}` };
  const reply = await send(new URL(CONSOLE_DRAFTS_PATH, location.origin), { method: 'GET', headers });
  const { key_id, secret } = await reply.json<DraftsSecret>();
  // Race: another key may sign in before the first view is shown. The page must then start over, without these drafts.
  bindTab(key_id);
  owner = { key_id, secret: base64url.decode(secret) };
  await Promise.all(loaders.map((load) => load()));
}

/** Reads the drafts of the page's first key. It must be done before a view is shown. */
export function openDrafts(token: string): Promise<unknown> {
  opened ??= open(token).catch((error: unknown) => {
    opened = undefined;
    throw error;
  });
  return opened;
}

function secretOfOwner(): Uint8Array {
  if (!owner) throw new Error('The drafts have not been opened.');
  return owner.secret;
}

/** This fails on a remote page without TLS, where browsers offer no cipher. */
async function encrypt(value: unknown): Promise<string> {
  const bytes = new TextEncoder().encode(JSON.stringify(value));
  return new CompactEncrypt(bytes).setProtectedHeader({ alg: 'dir', enc: 'A256GCM' }).encrypt(secretOfOwner());
}

async function decrypt<Value>(stored: string): Promise<Value> {
  const { plaintext } = await compactDecrypt(stored, secretOfOwner());
  return JSON.parse(new TextDecoder().decode(plaintext));
}

/** One kind of draft, by name. Call it as a module loads. `onOutdated` hears of what another tab has changed. */
export function createDrafts<Value>(kind: string, storage: Storage, onOutdated?: (name: string) => void) {
  const values = new Map<string, Value>();
  /** The drafts whose newest value is only in memory: it is being encrypted, or the browser refused it. */
  const unstored = new Set<string>();
  const prefix = () => `sandpen.${kind}.${owner?.key_id}.`;
  const nameIn = (key: string | null) => (key?.startsWith(prefix()) ? key.slice(prefix().length) : undefined);

  async function load(name: string | undefined): Promise<void> {
    if (name === undefined) return;
    const stored = storage.getItem(prefix() + name);
    const value = stored === null ? undefined : await decrypt<Value>(stored).catch(() => undefined);
    // Race: this tab or another may have edited the draft during the decryption.
    if (unstored.has(name) || storage.getItem(prefix() + name) !== stored) return;
    if (value === undefined) values.delete(name);
    else values.set(name, value);
    onOutdated?.(name);
  }

  loaders.push(() => Promise.all(Object.keys(storage).map(nameIn).map(load)));
  addEventListener('storage', ({ key, storageArea }) => storageArea === storage && load(nameIn(key)));

  return {
    get: (name: string): Value | undefined => values.get(name),
    names: (): string[] => [...values.keys()],
    areStored: (): boolean => unstored.size === 0,

    /** If the browser refuses the value, this fails, and the value lasts as long as the page. */
    async set(name: string, value: Value): Promise<void> {
      values.set(name, value);
      unstored.add(name);
      const stored = await encrypt(value);
      // Race: a later edit, or a deletion, must win.
      if (values.get(name) !== value) return;
      storage.setItem(prefix() + name, stored);
      unstored.delete(name);
    },

    async delete(name: string): Promise<void> {
      values.delete(name);
      unstored.delete(name);
      storage.removeItem(prefix() + name);
    },
  };
}
