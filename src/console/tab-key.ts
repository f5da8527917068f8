import { stopAsking } from './ui/leaving.js';

// A tab holds drafts, outputs and loaded data. The next person who signs in with another key must see none of it.

const STORED = 'sandpen.key';

/** The id of the key that was signed in first since the page loaded. */
let first: string | undefined;

/** Binds the page to its first key, and returns whether this is that key. */
export function bindTab(key_id: string): boolean {
  if (first === undefined) {
    first = key_id;
    if (sessionStorage.getItem(STORED) !== key_id) sessionStorage.clear();
    sessionStorage.setItem(STORED, key_id);
  }
  return first === key_id;
}

/** It does not ask, since to stay would show the new person what the last one typed. */
export function startOver(): void {
  stopAsking();
  sessionStorage.clear();
  location.reload();
}
