import { type Header, rewrite } from '../../platform/net/headers.js';
import { sha256 } from '../../platform/util/ids.js';
import type { StoredSecret } from '../../resources/vault/index.js';

const PLACEHOLDER = /sandpen-placeholder-[\da-f]{24}/g;

/** A placeholder depends on the name alone, so one that a box has saved in a file still works after a wake or a fork. */
export function placeholderOf(name: string): string {
  return `sandpen-placeholder-${sha256(name).slice(0, 24)}`;
}

/** Swaps the placeholders of `secrets` for their values. `used` names those that were found. */
export function inject(
  headers: Header[],
  secrets: Pick<StoredSecret, 'name' | 'reveal'>[],
): { headers: Header[]; used: string[] } {
  const byPlaceholder = new Map(secrets.map((secret) => [placeholderOf(secret.name), secret]));
  const used = new Set<string>();

  // Node holds a header as one character for each byte.
  const swap = (text: string) =>
    text.replace(PLACEHOLDER, (placeholder) => {
      const secret = byPlaceholder.get(placeholder);
      if (!secret) return placeholder;
      used.add(secret.name);
      return Buffer.from(secret.reveal()).toString('latin1');
    });

  const swapped = rewrite(headers, (name, value) => {
    if (name === 'host') return value;
    const [, scheme, encoded] = /^(Basic +)([A-Za-z0-9+/]+=*)$/i.exec(value) ?? [];
    if (!encoded) return swap(value);
    const pair = Buffer.from(encoded, 'base64').toString('latin1');
    const real = swap(pair);
    return real === pair ? value : `${scheme}${Buffer.from(real, 'latin1').toString('base64')}`;
  });
  return { headers: swapped, used: [...used].sort() };
}

/** Each added header replaces those of its name. Of two added headers with one name, the later wins. */
export function setHeaders(headers: Header[], added: Header[]): Header[] {
  const byName = new Map(added.map((header) => [header[0].toLowerCase(), header]));
  return [...headers.filter(([name]) => !byName.has(name.toLowerCase())), ...byName.values()];
}
