import { Argument, Option } from 'commander';
import { lookUpNames } from '../completion/names.js';
import { offersFor } from '../completion/offers.js';
import { SCRIPTS } from '../completion/scripts.js';
import type { Register } from '../context.js';
import { writeTo } from '../exec/sinks.js';

export const completion: Register = (program, context) => {
  const command = program
    .command('completion')
    .description('print the script that completes commands, flags and names in a shell')
    .addArgument(new Argument('<shell>', 'which shell').choices(Object.keys(SCRIPTS)))
    .addOption(new Option('--for').hideHelp())
    .allowExcessArguments()
    .addHelpText(
      'after',
      `
Add the line for your shell to its start-up file:
  eval "$(sandpen completion bash)"     ~/.bashrc
  eval "$(sandpen completion zsh)"      ~/.zshrc, after compinit
  sandpen completion fish | source      ~/.config/fish/config.fish`,
    );

  command.action(async (shell: keyof typeof SCRIPTS, flags: { for?: true }) => {
    if (!flags.for) return writeTo(process.stdout, SCRIPTS[shell]);
    const offers = await offersFor(program, command.args.slice(1), lookUpNames(context));
    process.stdout.write(offers.map((offer) => `${offer.filter(Boolean).join('\t')}\n`).join(''));
  });
};
