import { SandpenError } from '../../../../api/errors.js';
import { createPacer } from '../../../../protocol/pace.js';
import { type Plan, placing } from './index.js';
import { readArgs } from './values.js';
import type { Scope } from './words.js';

const ARCHITECTURE = process.arch === 'x64' ? 'amd64' : process.arch;
const PLATFORM = `linux/${ARCHITECTURE}`;
const PLATFORM_PARTS = Object.entries({ PLATFORM, OS: 'linux', ARCH: ARCHITECTURE, VARIANT: '' });

/** What a FROM line sees: the ARGs before the first one, and those that Docker defines. */
export async function globalsOf({ args, stages, target }: Plan, given: Scope): Promise<Scope> {
  const pace = createPacer();
  const global = new Map([['TARGETSTAGE', stages[target]?.name ?? 'default']]);
  for (const [name, value] of PLATFORM_PARTS) global.set(`BUILD${name}`, value).set(`TARGET${name}`, value);
  for (const step of args) {
    await pace();
    const values = placing(step.origin, () => readArgs(step, global, { given, global }));
    for (const [name, value] of Object.entries(values)) global.set(name, value);
  }
  return global;
}

export function requirePlatform(platform: string): void {
  const [os, architecture = ARCHITECTURE] = platform.replace('x86_64', 'amd64').replace('aarch64', 'arm64').split('/');
  if (platform === '' || platform === ARCHITECTURE || `${os}/${architecture}` === PLATFORM) return;
  const message = `The platform ${platform.slice(0, 50)} is not supported: this server runs ${PLATFORM}.`;
  throw new SandpenError('unsupported', message, 'Leave --platform out.');
}
