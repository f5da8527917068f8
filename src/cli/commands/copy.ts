import type { Command } from 'commander';
import { SandpenError } from '../../contract/errors.js';
import type { Holder } from '../../sdk/holder.js';
import { writeTo } from '../exec/sinks.js';
import { withProgress } from '../progress.js';

/** As for scp, a colon marks the far side only before any slash. On Windows, one letter before it is a drive. */
export function splitRemote(
  text: string,
  platform: string = process.platform,
): { name: string; path: string } | undefined {
  const [, name, path] = /^([^/\\:]*):(.*)$/s.exec(text) ?? [];
  if (name === undefined || (platform === 'win32' && /^[a-z]$/i.test(name))) return undefined;
  return { name, path: path || '.' };
}

export function addCopyVerb(
  group: Command,
  farSide: string,
  find: (name: string, command: Command) => Promise<Holder>,
): Command {
  return group
    .command('cp')
    .description(`copy a file or folder in or out, as cp -r would; one side is ${farSide}`)
    .argument('<source>', 'a path; DIR/. for what is in a folder; - for stdin')
    .argument('<destination>', 'a path, or - for stdout')
    .action(async (source: string, destination: string, _, command: Command) => {
      const [from, to] = [splitRemote(source), splitRemote(destination)];
      const remote = from ?? to;
      if (!remote || (from && to)) {
        throw new SandpenError(
          'invalid_request',
          `Exactly one side must be ${farSide}.`,
          'Start a local name that holds a colon with ./',
        );
      }
      const { files } = await find(remote.name, command);
      if (source === '-') await files.write(remote.path, process.stdin);
      else if (destination === '-')
        for await (const chunk of await files.stream(remote.path)) await writeTo(process.stdout, chunk);
      else if (to) await withProgress((options) => files.upload(source, remote.path, options));
      else await withProgress((options) => files.download(remote.path, destination, options));
    });
}
