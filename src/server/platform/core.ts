import type { Logger } from 'pino';
import type { Settings } from '../../api/settings.js';
import type { Database } from './database/schema.js';

export interface Clock {
  /** Milliseconds since 1970, which is how the database holds every time. */
  now(): number;
}

/** What the platform's mechanisms are built from. */
export interface Core {
  db: Database;
  clock: Clock;
  log: Logger;
  settings: Settings;
  /** Stays the same across restarts. The data folder's lock guarantees that no earlier process with this id is alive. */
  serverId: string;
  /** Empty until the server listens. The first is the API's, and a second is `--dispatch-port`. */
  ports: number[];
  /** Aborts when the server shuts down. */
  signal: AbortSignal;
}

export function timeOf(ms: number): string;
export function timeOf(ms: number | null): string | null;
export function timeOf(ms: number | null): string | null {
  return ms === null ? null : new Date(ms).toISOString();
}

export function msOf(seconds: number): number {
  return Math.ceil(seconds * 1000);
}

/** Only this machine can reach the server. */
export function isPrivate(settings: Settings): boolean {
  return !settings['public-url'] && /^(localhost|127(\.\d+){3}|::1)$/.test(settings.host);
}
