import { type Command, InvalidArgumentError } from 'commander';
import { ignore, SandpenError } from '../../api/errors.js';
import { gather } from '../../sdk/pages.js';
import type { Context } from '../context.js';
import { addEnvFlag, type BoxFlags, cores, repeated, size, variablesOf } from '../flags.js';

export type Labels = Record<string, string>;

export function addLabel(text: string, earlier: Labels = {}): Labels {
  const at = text.indexOf('=');
  if (at < 1) throw new InvalidArgumentError('Write it as NAME=VALUE.');
  return { ...earlier, [text.slice(0, at)]: text.slice(at + 1) };
}

interface UpdateFlags extends Pick<BoxFlags, 'env' | 'envFile' | 'memory' | 'cpus' | 'secret'> {
  name?: string;
  label?: Labels;
  removeLabel?: string[];
  removeEnv?: string[];
  removeSecret?: string[];
}

function changesOf(given: Record<string, string> = {}, removed: string[] = []) {
  const changes = { ...Object.fromEntries(removed.map((name) => [name, null])), ...given };
  return Object.keys(changes).length > 0 ? changes : undefined;
}

export function addUpdateVerb(group: Command, context: Context): void {
  const command = group
    .command('update')
    .description('change a box where it is; commands that start later see the change')
    .argument('<box>', 'its id or name')
    .option('--name <name>', "rename it; '' for no name")
    .option('--memory <size>', 'the memory limit, such as 512M', size)
    .option('--cpus <n>', 'the CPU limit, in cores', cores)
    .option('--label <K=V>', 'set a label', addLabel)
    .option('--remove-label <name>', 'take a label away', repeated);
  addEnvFlag(command)
    .option('--env-file <file>', 'read variables from a file', repeated)
    .option('--remove-env <name>', 'take a variable away', repeated)
    .option('--secret <name>', "give it a secret, and so the secret's hosts", repeated)
    .option('--remove-secret <name>', 'take a secret away, and close its connections', repeated)
    .action(async (ref: string, flags: UpdateFlags) => {
      if (Object.keys(flags).length === 0)
        throw new SandpenError('invalid_request', 'There is nothing to change.', 'See: sandpen box update --help');
      const { name, memory, cpus, secret, removeSecret } = flags;
      const env = changesOf(variablesOf(flags), flags.removeEnv);
      const box = await context.client.boxes.get(ref);
      // The API takes the removal of what is not there, so that it can be repeated. A person has most likely mistyped.
      const { secrets, env_names } = box.info;
      const unknown =
        removeSecret?.find((each) => !secrets.includes(each)) ??
        flags.removeEnv?.find((each) => !env_names.includes(each));
      if (unknown)
        throw new SandpenError('not_found', `${ref} has no ${unknown}.`, `See what it has: sandpen box get ${ref}`);
      const labels = changesOf(flags.label, flags.removeLabel);
      await box.update({
        name: name === '' ? null : name,
        memory,
        cpus,
        env,
        labels,
        secrets: secret,
        remove_secrets: removeSecret,
      });
      context.confirm(box.info, `Updated ${box.name ?? box.id}.`);
    });
}

export function addRemoveVerb(group: Command, context: Context): void {
  group
    .command('rm')
    .description('delete boxes and their files')
    .argument('[box...]', 'their ids or names')
    .option('--label <K=V>', 'in place of names: every box that has all of these labels', addLabel)
    .action(async (refs: string[], { label }: { label?: Labels }) => {
      const { boxes } = context.client;
      if (refs.length > 0 === (label !== undefined))
        throw new SandpenError(
          'invalid_request',
          'Name the boxes, or give --label, but not both.',
          'See them: sandpen box list',
        );
      const labelled = label ? (await gather((page) => boxes.list({ ...page, labels: label }))).items : [];
      // Look every box up first, so that one mistyped name deletes nothing.
      const found = await Promise.all(refs.map((ref) => boxes.get(ref)));
      for (const doomed of found) await doomed[Symbol.asyncDispose]();
      for (const { id } of labelled) await (await boxes.get(id).catch(ignore('not_found')))?.[Symbol.asyncDispose]();
      const names = [...refs, ...labelled.map(({ id, name }) => name ?? id)];
      const deleted = [...found, ...labelled].map(({ id }) => id);
      context.confirm({ deleted }, names.length > 0 ? `Deleted ${names.join(', ')}.` : 'No box has those labels.');
    });
}
