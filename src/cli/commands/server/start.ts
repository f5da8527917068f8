import { Option } from 'commander';
import { fallbackOf, SETTING_NAMES, SETTINGS, type SettingTexts } from '../../../api/settings.js';
import type { Register } from '../../context.js';
import { asSandpenError, note } from '../../print.js';
import { readSettings } from '../../settings.js';
import { requireSetUp } from '../../setup.js';

export const start: Register = (group, context) => {
  const command = group.command('start').description('run a server in the foreground');
  const options = SETTING_NAMES.map((name) => {
    const { value, help } = SETTINGS[name];
    const fallback = fallbackOf(name);
    const option = new Option(`--${name} <${value.toLowerCase()}>`, fallback ? `${help} (default: ${fallback})` : help);
    command.addOption(option);
    return [name, option.attributeName()] as const;
  });

  async function serve(flags: SettingTexts, embedded: boolean): Promise<void> {
    const { home } = context;
    const settings = readSettings(home, flags);
    if (!embedded && settings.driver === 'local') await requireSetUp(home, { runtime: settings.runtime });

    const stopping = new AbortController();
    // A second signal finds no listener, and ends the process at once.
    for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.once(signal, () => stopping.abort());
    const { runServer } = await import('../../../server/main.js');
    function onReady(url: string): void {
      if (embedded || context.json) process.stdout.write(`${JSON.stringify({ url, pid: process.pid })}\n`);
      else if (process.stderr.isTTY) note(`Sandpen is serving at ${url}. Ctrl+C stops it, and boxes keep running.`);
    }
    await runServer({ home, settings, embedded, stopping, onReady });
  }

  command.addOption(new Option('--embedded').hideHelp()).action(async (given: Record<string, string | undefined>) => {
    const embedded = given.embedded !== undefined;
    try {
      await serve(Object.fromEntries(options.map(([name, attribute]) => [name, given[attribute]])), embedded);
    } catch (error) {
      // The client that started this server reads the error from stdout.
      const { code, message, hint } = asSandpenError(error);
      if (embedded) process.stdout.write(`${JSON.stringify({ error: { code, message, hint } })}\n`);
      throw error;
    }
  });
};
