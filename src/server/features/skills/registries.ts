import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { SandpenError } from '../../../api/errors.js';
import { ruleFor } from '../../../api/hosts.js';
import type { Settings } from '../../../api/settings.js';
import type { InstallStep } from './import/install-plan.js';

const PYPI = { index: 'https://pypi.org/simple', files: 'files.pythonhosted.org' };

/** What a box needs in order to install with one tool. */
interface Registry {
  hosts: string[];
  env: Record<string, string>;
}

export function ruleForUrl({ hostname, port, protocol }: URL): string {
  return ruleFor({ host: hostname, port: Number(port || (protocol === 'http:' ? 80 : 443)) });
}

/** A URL that holds a login never enters a box. */
function usable(text: string | undefined): URL | undefined {
  const url = text && URL.canParse(text) ? new URL(text) : undefined;
  return url?.protocol.startsWith('http') && !url.username ? url : undefined;
}

function pipRegistry(settings: Settings): Registry {
  const url = usable(settings['pip-index']) ?? usable(process.env.PIP_INDEX_URL) ?? new URL(PYPI.index);
  return {
    hosts: [ruleForUrl(url), ...(url.hostname === 'pypi.org' ? [PYPI.files] : [])],
    env: { PIP_INDEX_URL: url.href, ...(url.protocol === 'http:' && { PIP_TRUSTED_HOST: url.host }) },
  };
}

/** The server's own npm knows its variables and its .npmrc. */
async function npmRegistry(settings: Settings): Promise<Registry> {
  const ask = () => promisify(execFile)('npm', ['config', 'get', 'registry'], { cwd: '/', timeout: 30_000 });
  const url = usable(settings['npm-registry']) ?? usable((await ask().catch(() => undefined))?.stdout.trim());
  if (url) return { hosts: [ruleForUrl(url)], env: { NPM_CONFIG_REGISTRY: url.href } };
  const hint = 'Start the server with --npm-registry URL.';
  throw new SandpenError('setup_failed', "The server's npm names no registry that a box may use.", hint);
}

export async function registriesFor(settings: Settings, steps: InstallStep[]): Promise<Registry> {
  const tools = [...new Set(steps.map(({ tool }) => tool))];
  const all = await Promise.all(tools.map((tool) => ({ pip: pipRegistry, npm: npmRegistry })[tool](settings)));
  return { hosts: all.flatMap(({ hosts }) => hosts), env: Object.assign({}, ...all.map(({ env }) => env)) };
}
