import { Sandpen } from '../../sdk/client.js';
import { chooseConnection } from '../../sdk/connection.js';
import { LOCAL_PROFILE } from '../../sdk/profiles.js';
import type { Context } from '../context.js';
import type { Lookup, Offer } from './offers.js';

/** A key press must not hang the shell. */
const TIMEOUT_MS = 3000;
const page = { limit: 1000 };

const named = ({ items }: { items: { name: string }[] }): Offer[] => items.map(({ name }) => [name, '']);

const LISTS: Record<string, (client: Sandpen) => Promise<Offer[]>> = {
  box: async ({ boxes }) => (await boxes.list(page)).items.map(({ id, name, state }) => [name ?? id, state]),
  image: ({ images }) => images.list(page).then(named),
  environment: ({ environments }) => environments.list(page).then(named),
  secret: ({ vault }) => vault.list(page).then(named),
  org: ({ orgs }) => orgs.list(page).then(named),
  skill: async ({ skills }) => (await skills.list(page)).items.map(({ slug }) => [slug, '']),
};

/** It starts no server, and offers nothing if there is none. */
export function lookUpNames({ profiles }: Context): Lookup {
  return async (kind, profile) => {
    if (kind === 'profile') return [LOCAL_PROFILE, ...profiles.names].map((name) => [name, '']);
    const list = LISTS[kind === 'slug' ? 'skill' : kind];
    if (!list) return [];
    const connection = chooseConnection({ profile }, () => Promise.reject(new Error('No server is running.')));
    const late = new Promise<Offer[]>((give) => setTimeout(give, TIMEOUT_MS, []));
    const offers = await Promise.race([list(new Sandpen({ connection })).catch(() => []), late]);
    // A shell may insert a name unquoted, so offer only names that need no quotes.
    return offers.filter(([name]) => /^[\w.:/@-]+$/.test(name));
  };
}
