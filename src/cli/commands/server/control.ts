import { existsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { hasCode, ignore, SandpenError } from '../../../api/errors.js';
import { readServerFile, startOf } from '../../../api/home.js';
import type { ServerStatus } from '../../../api/server.js';
import { Sandpen } from '../../../sdk/client.js';
import { type Connection, chooseConnection } from '../../../sdk/connection.js';
import { startEmbedded } from '../../../sdk/embedded.js';
import { LOCAL_PROFILE } from '../../../sdk/profiles.js';
import type { Context, Register } from '../../context.js';
import { fields, note } from '../../print.js';

async function neverStart(): Promise<void> {
  throw new SandpenError(
    'unreachable',
    'No server is running.',
    'Any other command starts one, as does: sandpen server start',
  );
}

export function enforcedLimits({ enforced }: ServerStatus, are: boolean): string {
  return Object.entries(enforced)
    .flatMap(([limit, is]) => (is === are ? [limit] : []))
    .join(', ');
}

/** An agent's profile becomes the default, which should not lock the owner out of stopping their own server. */
async function toStop(context: Context): Promise<Connection> {
  const connection = context.connect(neverStart);
  const byDefault = connection.profile && !context.profile && !process.env.SANDPEN_PROFILE;
  if (!byDefault || connection.profile === LOCAL_PROFILE) return connection;
  const isOwn = (await connection.locate(false)).url === readServerFile(context.home)?.url;
  return isOwn ? chooseConnection({ profile: LOCAL_PROFILE }, neverStart) : connection;
}

export async function stopAndWait(client: Sandpen, all: boolean): Promise<void> {
  const { url, pid } = await client.server.status();
  const started = /^https?:\/\/(localhost|127\.|\[::1\])/.test(url) ? startOf(pid) : undefined;
  await client.server.stop({ all });
  const runs = async () =>
    started ? startOf(pid) === started : await client.server.status().catch(ignore('unreachable'));
  while (await runs()) await sleep(20);
}

export const control: Register = (group, context) => {
  group
    .command('status')
    .description('describe the server; it never starts one')
    .action(async () => {
      const status = await new Sandpen({ connection: context.connect(neverStart) }).server.status();
      const { url, pid, version, driver, pool } = status;
      const enforced = enforcedLimits(status, true) || 'no limit';
      context.print(status, () =>
        fields({ url, pid, version, driver, enforced, pool: `${pool.ready} of ${pool.size} ready` }),
      );
    });

  group
    .command('stop')
    .description('stop the server; boxes keep running')
    .option('--all', 'stop the boxes too, and delete none')
    .action(async ({ all = false }: { all?: boolean }) => {
      const connection = await toStop(context);
      const { home } = context;
      const isLocal = connection.profile === LOCAL_PROFILE;
      // Boxes outlive their server, and only a server can stop them.
      if (isLocal && all && existsSync(home.ownerKeyFile)) await startEmbedded(home);
      try {
        await stopAndWait(new Sandpen({ connection, reconnect_timeout: 0 }), all);
        note(all ? 'The server and its boxes have stopped.' : 'The server has stopped. Its boxes keep running.');
      } catch (error) {
        if (!isLocal || !hasCode(error, 'unreachable') || readServerFile(home)?.alive) throw error;
        note('No server is running.');
      }
      context.print({ stopped: true });
    });
};
