import { readFileSync } from 'node:fs';
import { SandpenError } from '../api/errors.js';
import { findHome, type Home, readServerFile } from '../api/home.js';
import { startEmbedded } from './embedded.js';
import { LOCAL_PROFILE, type Profile, Profiles } from './profiles.js';

interface Address {
  url: string;
  key: string | undefined;
  certificate?: string;
}

/** Which server to talk to, and as whom. */
export interface Connection {
  /** Undefined when a URL was given outright. */
  profile: string | undefined;
  idle_timeout?: number;
  /** Asked before each attempt, since a local server may come back on another port. */
  locate(retrying: boolean): Promise<Address>;
}

export interface Choice {
  /** The server. Without it: the profile, or else the environment's choice, as for the CLI. */
  url?: string;
  apiKey?: string;
  profile?: string;
}

/** What to do when no local server runs. */
export type Starter = (home: Home) => Promise<void>;

export function chooseConnection(choice: Choice, start: Starter = startEmbedded, env = process.env): Connection {
  if (choice.url) return fixed({ url: choice.url, key: choice.apiKey });
  const named = choice.profile || env.SANDPEN_PROFILE;
  if (!named && env.SANDPEN_API_URL)
    return fixed({ url: env.SANDPEN_API_URL, key: choice.apiKey ?? env.SANDPEN_API_KEY });
  if (!named && env.SANDPEN_API_KEY) {
    // Falling back to the local owner's key would grant more rights than the key that was set.
    throw new SandpenError(
      'invalid_request',
      'SANDPEN_API_KEY is set, and SANDPEN_API_URL is not.',
      'Set both, or neither.',
    );
  }

  const home = findHome(env);
  const profiles = new Profiles(home);
  const name = named || profiles.defaultName || LOCAL_PROFILE;
  if (name === LOCAL_PROFILE) return local(home, start, choice.apiKey);
  const profile: Profile = profiles.read(name);
  return {
    ...fixed({ url: profile.url, key: choice.apiKey ?? profile.key }),
    profile: name,
    idle_timeout: profile.idle_timeout,
  };
}

export function parseUrl(text: string): string {
  const url = URL.canParse(text.trim()) ? new URL(text.trim()) : undefined;
  if (url?.protocol === 'http:' || url?.protocol === 'https:')
    return `${url.origin}${url.pathname.replace(/\/+$/, '')}`;
  throw new SandpenError(
    'invalid_request',
    `${JSON.stringify(text)} is not a server's URL.`,
    'Give one like http://127.0.0.1:8081',
  );
}

function fixed({ url, key }: Address): Connection {
  const address = { url: parseUrl(url), key: key?.trim() };
  if (/[^!-~]/.test(address.key ?? ''))
    throw new SandpenError('unauthorized', 'The key holds characters that no key has.');
  return { profile: undefined, locate: async () => address };
}

function local(home: Home, start: Starter, key: string | undefined): Connection {
  let starting: Promise<void> | undefined;
  let managedByOthers = false;

  async function locate(retrying: boolean): Promise<Address> {
    const server = readServerFile(home);
    if (server?.alive) {
      managedByOthers = !server.embedded;
      return {
        url: server.url,
        certificate: server.certificate,
        key: key ?? readFileSync(home.ownerKeyFile, 'utf8').trim(),
      };
    }
    // Do not restart a server that somebody started by hand, or stopped on purpose.
    if (managedByOthers || (retrying && !server)) throw new SandpenError('unreachable', 'The server has stopped.');
    starting ??= start(home).finally(() => {
      starting = undefined;
    });
    await starting;
    return locate(true);
  }

  return { profile: LOCAL_PROFILE, locate };
}
