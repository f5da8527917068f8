import { Argument } from 'commander';
import { readServerFile } from '../../../api/home.js';
import { parseSetting, SETTING_NAMES, type SettingName } from '../../../api/settings.js';
import { writeLine } from '../../../sdk/profiles.js';
import type { Register } from '../../context.js';
import { note, table } from '../../print.js';
import { readKept, traceSetting } from '../../settings.js';

interface Shown {
  name: string;
  value: string | null;
  source: string;
}

const settingTable = table<Shown>(
  { NAME: ({ name }) => name, VALUE: ({ value }) => value, FROM: ({ source }) => source },
  '',
);

export const config: Register = (parent, context) => {
  const { home } = context;
  const group = parent.command('config').description("keep settings for this machine's server");
  const named = () => new Argument('<name>', 'a flag of `server start`, without its dashes').choices(SETTING_NAMES);

  function show(name: SettingName): Shown {
    const { text, source } = traceSetting(name, {}, readKept(home));
    return { name, value: text?.replace(/(:\/\/[^:/@]*):[^/]*@/, '$1:***@') ?? null, source };
  }

  function keep(name: SettingName, text: string | undefined): void {
    writeLine(home.settingsFile, JSON.stringify({ ...readKept(home), [name]: text }, null, 2));
    if (readServerFile(home)?.alive) note('It applies when the server next starts: sandpen server stop');
    context.print(show(name));
  }

  group
    .command('set')
    .description('keep a setting')
    .addArgument(named())
    .argument('<value>', 'as for the flag')
    .action((name: SettingName, text: string) => {
      parseSetting(name, text, name);
      keep(name, text);
    });

  group
    .command('unset')
    .description('forget a setting')
    .addArgument(named())
    .action((name: SettingName) => keep(name, undefined));

  group
    .command('get')
    .description('print one setting')
    .addArgument(named())
    .action((name: SettingName) => context.print(show(name), ({ value }) => value ?? undefined));

  group
    .command('list')
    .description('list the settings, and where each comes from')
    .action(() => context.print({ items: SETTING_NAMES.map(show), next_cursor: null }, settingTable));
};
