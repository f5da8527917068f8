import manifest from '../../package.json' with { type: 'json' };

export const VERSION: string = manifest.version;

/** By major, minor and patch. */
export function isNewer(version: string, than = VERSION): boolean {
  const core = (text: string) => text.replace(/[-+].*/, '');
  return core(version).localeCompare(core(than), 'en', { numeric: true }) > 0;
}
