import { resolve } from 'node:path';
import { SandpenError } from '../../api/errors.js';
import type { Home } from '../../api/home.js';
import { shellQuote } from '../../api/shell-words.js';
import { HOST_KEY_ALIAS, knownHostsFile } from './host-key.js';
import { KEY_EXCHANGES } from './transport.js';

export const HOST_SUFFIX = '.sandpen';
/** `ssh` always sends a name. This one stands for the box's own user. */
export const DEFAULT_LOGIN = 'default';
/** They say where Sandpen's files are, and an editor that starts `ssh` may not have them. */
const PINNED_VARIABLES = ['SANDPEN_HOME', 'XDG_DATA_HOME', 'XDG_CONFIG_HOME'];

interface Choices {
  home: Home;
  profile: string | undefined;
  forwardAgent: boolean;
}

function proxyCommand({ profile, forwardAgent }: Choices): string {
  const variables = PINNED_VARIABLES.flatMap((name) =>
    process.env[name] ? `${name}=${resolve(process.env[name])}` : [],
  );
  const words = [
    ...(variables.length > 0 ? ['env', ...variables] : []),
    // Whole paths, since an editor's PATH is often not the shell's.
    ...[process.execPath, '--', resolve(process.argv[1] ?? ''), 'ssh', 'proxy'],
    ...(profile ? ['--profile', profile] : []),
    ...(forwardAgent ? ['--forward-agent'] : []),
  ];
  // `%n` is the host as it was typed. `%h` is in lower case, and a box's name need not be.
  return `${words.map(shellQuote).join(' ').replaceAll('%', '%%')} '%n'`;
}

/** The block for ~/.ssh/config. Naming the key exchange keeps OpenSSH 10 from warning that it is not post-quantum. */
export function configBlock(choices: Choices): string {
  const lines = [
    `ProxyCommand ${proxyCommand(choices)}`,
    `User ${DEFAULT_LOGIN}`,
    `HostKeyAlias ${HOST_KEY_ALIAS}`,
    `GlobalKnownHostsFile "${knownHostsFile(choices.home).replace(/["\\]/g, '\\$&')}"`,
    `KexAlgorithms ${KEY_EXCHANGES[0]}`,
    `ForwardAgent ${choices.forwardAgent ? 'yes' : 'no'}`,
    'ForwardX11 no',
  ];
  const broken = lines.find((line) => /[\r\n]/.test(line));
  if (broken) {
    const message = `An SSH config cannot hold a line break: ${JSON.stringify(broken)}`;
    throw new SandpenError('invalid_request', message, 'Use a folder that has none in its name.');
  }
  return [`Host *${HOST_SUFFIX}`, ...lines].join('\n  ');
}
