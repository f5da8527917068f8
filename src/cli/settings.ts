import { messageOf, SandpenError } from '../api/errors.js';
import { type Home, readIfPresent } from '../api/home.js';
import {
  fallbackOf,
  parseSetting,
  SETTING_NAMES,
  type SettingName,
  type Settings,
  type SettingTexts,
  variableOf,
} from '../api/settings.js';

export function readKept(home: Home): SettingTexts {
  try {
    const kept: object = JSON.parse(readIfPresent(home.settingsFile)?.trim() || '{}');
    return Object.fromEntries(Object.entries(kept).map(([name, value]) => [name, `${value}`]));
  } catch (error) {
    throw new SandpenError(
      'invalid_request',
      `${home.settingsFile} cannot be read: ${messageOf(error)}`,
      'Correct or delete it.',
    );
  }
}

/** In order of precedence: the flag, its variable, and what `server config set` saved. */
export function traceSetting(
  name: SettingName,
  flags: SettingTexts,
  kept: SettingTexts,
): { text?: string; source: string } {
  const candidates = [
    { text: flags[name], source: `--${name}` },
    { text: process.env[variableOf(name)] || undefined, source: variableOf(name) },
    { text: kept[name], source: `server config ${name}` },
  ];
  return candidates.find(({ text }) => text !== undefined) ?? { text: fallbackOf(name), source: 'default' };
}

export function readSettings(home: Home, flags: SettingTexts = {}): Settings {
  const kept = readKept(home);
  const entries = SETTING_NAMES.map((name) => {
    const { text, source } = traceSetting(name, flags, kept);
    return [name, text === undefined ? undefined : parseSetting(name, text, source)];
  });
  return Object.fromEntries(entries);
}
