import { ERRORS, messageOf, SandpenError } from '../api/errors.js';

/** The connection failed or broke. `delivered` says whether the server may have had the request. */
export class Broken extends SandpenError {
  readonly delivered: boolean;

  constructor(origin: string, cause: unknown, delivered: boolean) {
    const why = messageOf(cause) || (cause as NodeJS.ErrnoException).code;
    const what = delivered ? `The connection to ${origin} broke` : `Cannot reach the server at ${origin}`;
    super('unreachable', `${what}: ${why}.`, undefined, { cause });
    this.delivered = delivered;
  }
}

export function parseError(text: string): SandpenError | undefined {
  try {
    const { code, message, hint, request_id } = JSON.parse(text).error;
    if (!request_id) return undefined;
    return new SandpenError(code in ERRORS ? code : 'internal', message, hint, { request_id });
  } catch {
    return undefined;
  }
}

export function notSandpen(origin: string, status: number | undefined): SandpenError {
  return new SandpenError(
    'unreachable',
    `${origin} answered with status ${status}, and not as Sandpen would.`,
    'Check the URL.',
  );
}

/** The error for a reply that is not a success. */
export function refusalOf(origin: string, status: number, body: string): SandpenError {
  // A reverse proxy gives these while the server behind it restarts.
  const restarting = status >= 502 && status <= 504;
  return (
    parseError(body) ??
    (restarting ? new Broken(origin, `a proxy answered ${status}`, false) : notSandpen(origin, status))
  );
}
