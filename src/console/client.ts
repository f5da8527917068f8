import { Sandpen } from '../sdk/client.js';

const TOKEN = 'sandpen.token';

/** A request is signed in only with both this token and a cookie, which the browser adds. */
export const token = {
  read: () => localStorage.getItem(TOKEN) ?? undefined,
  keep: (text: string) => localStorage.setItem(TOKEN, text),
  forget: () => localStorage.removeItem(TOKEN),
};

const connection = { profile: undefined, locate: async () => ({ url: location.origin, key: token.read() }) };

/** This client retries across a restart of the server. */
export const client = new Sandpen({ connection });
/** This client never retries, for callers that must notice an unreachable server. */
export const noRetryClient = new Sandpen({ connection, reconnect_timeout: 0 });
