import { resolve } from 'node:path';
import { readServerFile } from '../../../api/home.js';
import { Sandpen } from '../../../sdk/client.js';
import { chooseConnection } from '../../../sdk/connection.js';
import { startEmbedded } from '../../../sdk/embedded.js';
import { LOCAL_PROFILE } from '../../../sdk/profiles.js';
import type { Register } from '../../context.js';
import { note } from '../../print.js';
import { readSettings } from '../../settings.js';
import { stopAndWait } from './control.js';

export const keys: Register = (group, context) => {
  group
    .command('keys')
    .description('make the keys that several servers share, for --keys-dir')
    .argument('<dir>', 'files that are there already are kept')
    .action(async (dir: string) => {
      const { generateKeys } = await import('../../../server/main.js');
      const folder = resolve(dir);
      const added = await generateKeys(folder);
      if (context.json) process.stdout.write(`${JSON.stringify({ folder, added })}\n`);
      else if (added.length === 0) note(`${folder} has all the keys already.`);
      else note(`Added ${added.join(', ')} to ${folder}. Keep a copy: nothing else opens the vault.`);
    });

  group
    .command('rotate-key')
    .description("replace the vault's key, and encrypt every secret and variable anew; boxes keep running")
    .argument('[dir]', "a folder for --keys-dir (default: this server's keys)")
    .action(async (dir?: string) => {
      const { home } = context;
      const { rotateKey } = await import('../../../server/main.js');
      const folder = rotateKey(dir ? resolve(dir) : readSettings(home)['keys-dir'], home.data);
      const server = readServerFile(home);
      // Only a server that a client started can be started again from here with the same settings.
      const restarts = !dir && server?.alive === true && server.embedded;
      if (restarts) {
        await stopAndWait(new Sandpen({ connection: chooseConnection({ profile: LOCAL_PROFILE }) }), false);
        await startEmbedded(home);
      }
      if (context.json) process.stdout.write(`${JSON.stringify({ folder, in_use: restarts })}\n`);
      else if (restarts) note('The vault has a new key. Tickets and E2B tokens that were handed out have ended.');
      else
        note(
          `${folder} has a new key. It takes over at the next start: stop every server that uses it, then start them.`,
        );
    });
};
