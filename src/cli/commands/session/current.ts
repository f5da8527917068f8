import type { Command } from 'commander';
import { SandpenError } from '../../../api/errors.js';
import type { Session as SessionInfo } from '../../../api/sessions.js';
import { formatDuration } from '../../../api/units.js';
import type { Session } from '../../../sdk/session.js';
import type { Context } from '../../context.js';
import { fields } from '../../print.js';

/** The name under which the current session is saved: the profile's, or else a hash of the URL and key. */
export async function memoryName({ connection }: Context): Promise<string> {
  if (connection.profile) return connection.profile;
  const { url, key } = await connection.locate(false);
  const { createHash } = await import('node:crypto');
  return `.${createHash('sha256').update(`${url} ${key}`).digest('hex').slice(0, 16)}`;
}

/** `--session` belongs to the group, and so works before or after the verb. */
export async function currentId(context: Context, command: Command): Promise<string> {
  const id: string | undefined =
    command.optsWithGlobals().session ?? context.profiles.sessionOf(await memoryName(context));
  if (id !== undefined) return id;
  const hint = 'Connect first: sandpen session connect --client-id ID. Or name one with --session.';
  throw new SandpenError('not_found', 'This profile has no session.', hint);
}

export async function current(context: Context, command: Command): Promise<Session> {
  return context.client.sessions.get(await currentId(context, command));
}

export function describe(session: SessionInfo): string {
  const { id, client_id, state, reason, box_id, cwd, idle_timeout, exec_count, max_execs, expires_at } = session;
  return fields({
    id,
    client_id,
    state,
    reason,
    box_id,
    cwd,
    idle_timeout: idle_timeout ? formatDuration(idle_timeout) : 'never',
    commands: max_execs ? `${exec_count} of ${max_execs}` : exec_count,
    expires_at,
  });
}
