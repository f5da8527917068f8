import { SandpenError } from '../../api/errors.js';
import { LIMITS } from '../../api/limits.js';
import { formatSize } from '../../api/units.js';
import type { Secret } from '../../api/vault.js';
import { gather } from '../../sdk/pages.js';
import type { Register } from '../context.js';
import { repeated } from '../flags.js';
import { ago, note, table } from '../print.js';
import { decodeValue } from '../text.js';

const secretTable = table<Secret>(
  {
    NAME: ({ name }) => name,
    'BOXES GET': ({ plain }) => (plain ? 'the value' : 'a placeholder'),
    UPDATED: ({ updated_at }) => ago(updated_at),
    HOSTS: ({ hosts }) => hosts.join(', '),
  },
  'There are no secrets. Store one: sandpen vault set NAME --host HOST',
);

/** A value for a header is one line, so the blank lines around it are no part of it. A plain one may need its own. */
export function secretOf(bytes: Uint8Array, plain: boolean): string {
  const text = decodeValue(bytes, 'The value');
  if (plain) return text.replace(/\r?\n$/, '');
  return text
    .split(/[\r\n]/)
    .filter((line) => line.trim() !== '')
    .join('\n');
}

/** The value is never taken from an argument, where other users and the shell's history would see it. */
async function readValue(name: string, plain: boolean): Promise<string> {
  if (process.stdin.isTTY) {
    const typed = await (await import('@clack/prompts')).password({
      message: `The value of ${name}`,
      output: process.stderr,
    });
    return typeof typed === 'string' ? typed : '';
  }
  let bytes = Buffer.alloc(0);
  for await (const chunk of process.stdin) {
    bytes = Buffer.concat([bytes, chunk]);
    if (bytes.length > LIMITS.secretBytes * 2) {
      throw new SandpenError(
        'too_large',
        `A secret holds at most ${formatSize(LIMITS.secretBytes)}.`,
        'Check what is on stdin.',
      );
    }
  }
  return secretOf(bytes, plain);
}

export const vault: Register = (parent, context) => {
  const group = parent.command('vault').description('secrets that boxes can use, and never read');

  group
    .command('set')
    .description(
      'store a secret; the value comes on stdin, less its blank lines (with --plain, less one final newline)',
    )
    .argument('<name>', 'the variable that boxes get')
    .option(
      '--host <host>',
      "a host that may receive it (default: those that it has, or an agent's provider)",
      repeated,
    )
    .option('--plain', 'give boxes the value itself, which they can then keep or leak')
    .action(async (name: string, { host, plain }: { host?: string[]; plain?: boolean }) => {
      const value = await readValue(name, plain === true);
      if (!value)
        throw new SandpenError(
          'invalid_request',
          'The value is empty.',
          `Pipe it in: sandpen vault set ${name} < FILE`,
        );
      const secret = await context.client.vault.set(name, { value, hosts: host, plain });
      context.confirm(secret, `Stored ${name}. Give it to a box with --secret ${name}.`);
      // A password may really have such spaces, and a key of several lines its final newline.
      if (value !== value.trim() && !value.trim().includes('\n'))
        note(
          'The value starts or ends with a space or a line break, which was kept. If that is a slip, store it again.',
        );
      if (!plain && secret.hosts.length === 0) note('No host may receive it yet. Store it again with --host HOST.');
    });

  group
    .command('list')
    .description('list secrets, without their values')
    .action(async () => context.print(await gather(context.client.vault.list), secretTable));

  group
    .command('rm')
    .description('remove a secret, from live boxes too')
    .argument('<name>', 'its name')
    .action(async (name: string) => {
      const { items: uses } = await context.client.vault.uses(name);
      await context.client.vault.remove(name);
      const users = uses.map((use) => `\n  ${use.kind} ${use.name}`).join('');
      const warning =
        users && ' These used it. Their boxes have lost it, and new ones are refused until it is stored again:';
      context.confirm({ deleted: [name], ...(users && { uses }) }, `Removed ${name}.${warning}${users}`);
    });
};
