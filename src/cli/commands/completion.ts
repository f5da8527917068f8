import { Argument, type Command, Option } from 'commander';
import { Sandpen } from '../../sdk/client.js';
import { chooseConnection } from '../../sdk/connection.js';
import { LOCAL_PROFILE } from '../../sdk/profiles.js';
import type { Context, Register } from '../context.js';
import { writeTo } from '../exec/sinks.js';

type Offer = [value: string, description: string];

/** Names what only a server, or this machine's settings, can list: `box` for `<box>`, `profile` for `--profile`. */
type Lookup = (kind: string, profile: string | undefined) => Promise<Offer[]>;

function optionsOf(command: Command): Option[] {
  const help = command.createHelp();
  return [...help.visibleOptions(command), ...help.visibleGlobalOptions(command)];
}

/** Follows the words that are complete, as the parser would. */
function placeAfter(program: Command, words: string[]) {
  const place = { command: program, given: 0, ended: false, awaiting: undefined as Option | undefined };
  let profile: string | undefined;
  for (const word of words) {
    const { command, awaiting } = place;
    if (awaiting) {
      if (awaiting.long === '--profile') profile = word;
      place.awaiting = undefined;
    } else if (word === '--') return { ...place, ended: true, profile };
    else if (word.startsWith('-'))
      place.awaiting = optionsOf(command).find(({ long, short, required }) => required && [long, short].includes(word));
    else if (command.commands.length === 0) place.given++;
    else if (word !== 'help') {
      const next = command.commands.find((each) => [each.name(), ...each.aliases()].includes(word));
      if (!next) return { ...place, ended: true, profile };
      place.command = next;
    }
  }
  return { ...place, profile };
}

/** Makes `--flag=value` two words, also where bash has made it three. */
function split(words: string[]): string[] {
  return words.flatMap((word, at) => {
    if (word === '=' && words[at - 1]?.startsWith('--')) return at === words.length - 1 ? [''] : [];
    return /^(--[\w-]+)=(.*)$/s.exec(word)?.slice(1) ?? [word];
  });
}

/** What the last of the words, which may be empty, could become. */
async function offersFor(program: Command, typed: string[], lookUp: Lookup): Promise<Offer[]> {
  const words = split(typed);
  const last = words.pop() ?? '';
  const { command, given, ended, awaiting, profile } = placeAfter(program, words);
  const valuesOf = async (input: Option | Argument): Promise<Offer[]> =>
    input.argChoices?.map((choice) => [choice, '']) ?? lookUp(input.name(), profile);

  async function all(): Promise<Offer[]> {
    if (ended) return [];
    if (awaiting) return valuesOf(awaiting);
    if (last.startsWith('-')) return optionsOf(command).map((each) => [each.long ?? each.flags, each.description]);
    const commands = command.createHelp().visibleCommands(command);
    if (commands.length > 0) return commands.map((each) => [each.name(), each.description()]);
    const argument = command.registeredArguments.find(({ variadic }, at) => at === given || variadic);
    return argument ? valuesOf(argument) : [];
  }
  return (await all()).filter(([value]) => value.startsWith(last));
}

/** A key press must not hang the shell. */
const TIMEOUT_MS = 3000;
const page = { limit: 1000 };

const named = ({ items }: { items: { name: string }[] }): Offer[] => items.map(({ name }) => [name, '']);

const LISTS: Record<string, (client: Sandpen) => Promise<Offer[]>> = {
  box: async ({ boxes }) => (await boxes.list(page)).items.map(({ id, name, state }) => [name ?? id, state]),
  image: ({ images }) => images.list(page).then(named),
  environment: ({ environments }) => environments.list(page).then(named),
  secret: ({ vault }) => vault.list(page).then(named),
  org: ({ orgs }) => orgs.list(page).then(named),
  skill: async ({ skills }) => (await skills.list(page)).items.map(({ slug }) => [slug, '']),
};

/** It starts no server, and offers nothing if there is none. */
function lookUpNames({ profiles }: Context): Lookup {
  return async (kind, profile) => {
    if (kind === 'profile') return [LOCAL_PROFILE, ...profiles.names].map((name) => [name, '']);
    const list = LISTS[kind === 'slug' ? 'skill' : kind];
    if (!list) return [];
    const connection = chooseConnection({ profile }, () => Promise.reject(new Error('No server is running.')));
    const late = new Promise<Offer[]>((give) => setTimeout(give, TIMEOUT_MS, []));
    const offers = await Promise.race([list(new Sandpen({ connection })).catch(() => []), late]);
    // A shell may insert a name unquoted, so offer only names that need no quotes.
    return offers.filter(([name]) => /^[\w.:/@-]+$/.test(name));
  };
}

// Each asks the CLI what may come next, so a saved script never goes out of date. It gets lines of VALUE, a tab and a
// description. With none, the shell offers files.

const bash = String.raw`_sandpen() {
  local word
  COMPREPLY=()
  while IFS=$'\t' read -r word _; do
    COMPREPLY+=("$word")
  done < <(sandpen completion bash --for -- "@{COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _sandpen sandpen
`;

const zsh = String.raw`#compdef sandpen
_sandpen() {
  local -a lines
  lines=(@{(f)"$(sandpen completion zsh --for -- "@{(@)words[2,CURRENT]}" 2>/dev/null)"})
  lines=(@{lines//:/\\:})
  lines=(@{lines/$'\t'/:})
  [[ $PREFIX == --*=* ]] && compset -P 1 '*='
  if (( $#lines )); then _describe sandpen lines; else _files; fi
}
if [[ $funcstack[1] == _sandpen ]]; then _sandpen "$@"; else compdef _sandpen sandpen; fi
`;

const fish = `function __sandpen
    set -l before (commandline -opc)
    set -e before[1]
    set -l word (commandline -ct)
    set -l lines (sandpen completion fish --for -- $before "$word" 2>/dev/null)
    set -l flag (string match -r -- '^--[^=]*=' "$word")
    if set -q lines[1]
        string join \\n -- "$flag"$lines
    else
        __fish_complete_path "$word"
    end
end
complete -c sandpen -f -a '(__sandpen)'
`;

/** In the text above, a shell's braced variable starts with @, since a template literal would take it for its own. */
const withVariables = (script: string): string => script.replaceAll('@{', () => '${');

const SCRIPTS = { bash: withVariables(bash), zsh: withVariables(zsh), fish };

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
