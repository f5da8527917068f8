import { existsSync } from 'node:fs';
import type { Summary } from '../../../api/backup.js';
import { SandpenError } from '../../../api/errors.js';
import { type Connection, chooseConnection } from '../../../sdk/connection.js';
import { LOCAL_PROFILE } from '../../../sdk/profiles.js';
import { Transport } from '../../../sdk/transport.js';
import type { Context, Register } from '../../context.js';
import { note, withProgress } from '../../print.js';
import { readSettings } from '../../settings.js';
import { requireSetUp } from '../../setup.js';

/** An agent's profile may be the default, and a mistyped SANDPEN_HOME must not yield the backup of a new server. */
function toBackUp(context: Context): Connection {
  if (context.profile || process.env.SANDPEN_PROFILE || process.env.SANDPEN_API_URL) return context.connection;
  if (existsSync(context.home.ownerKeyFile)) return chooseConnection({ profile: LOCAL_PROFILE });
  const hint = "Set SANDPEN_HOME to the server's data folder, or name a server with --profile.";
  throw new SandpenError('not_found', `No server has run on ${context.home.data}.`, hint);
}

const boxesIn = ({ boxes }: Summary): string => `${boxes} ${boxes === 1 ? 'box' : 'boxes'}`;
const leftOutOf = ({ left_out }: Summary): string => left_out.map(({ id, error }) => `${id}: ${error}`).join('\n');

export const backup: Register = (group, context) => {
  group
    .command('backup')
    .description('write the whole installation to one file, while it runs')
    .argument('<file>', 'a .tar.gz that holds every key and secret; - is stdout')
    .action(async (file: string) => {
      const { saveBackup } = await import('./backup-file.js');
      const transport = new Transport(toBackUp(context));
      const summary = await withProgress((options) =>
        saveBackup(() => transport.open('POST /v1/server/backup', { body: {}, signal: options.signal }), file, options),
      );
      if (summary.left_out.length > 0) {
        const message = `The backup lacks these, or parts of them:\n${leftOutOf(summary)}`;
        throw new SandpenError(
          'box_failed',
          message,
          `Mend or delete them, and take another.${file === '-' ? '' : ` The rest is in ${file}.partial`}`,
        );
      }
      if (file !== '-') context.print(summary);
      if (!context.json) note(`The backup holds ${boxesIn(summary)}. Keep it as safe as the vault.`);
    });

  group
    .command('restore')
    .description('fill a new data folder from a backup')
    .argument('<file>', '- is stdin')
    .action(async (file: string) => {
      const { home } = context;
      const settings = readSettings(home);
      await requireSetUp(home);
      const { restore } = await import('../../../server/main.js');
      const { openBackup } = await import('./backup-file.js');
      const summary = await withProgress(async (options) => restore(home, settings, await openBackup(file, options)));
      if (summary.left_out.length > 0) note(`The backup lacks these, or parts of them:\n${leftOutOf(summary)}`);
      if (summary.kept.length > 0) note(`These exist, and were left as they are:\n${summary.kept.join('\n')}`);
      for (const { from, to } of summary.moved) note(`${from} could not be made here. Its files are in ${to}.`);
      context.print(summary);
      if (!context.json) note(`${home.data} now holds the backup of ${summary.created_at}, with ${boxesIn(summary)}.`);
    });
};
