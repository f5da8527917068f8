import { mkdirSync, writeFileSync } from 'node:fs';
import { singleQuote } from '../../api/shell-words.js';
import { ENGINE, type Nesting, STORES } from '../../protocol/containers.js';
import { PRIVATE_DIR } from '../../protocol/paths.js';
import { GUEST_COMMAND, GUEST_VARIABLES } from '../start.js';
import type { StartEngine } from './engine.js';
import { NAME_SERVER, REDIRECT_SCRIPT } from './network.js';
import { ADAPT_WORD, OWN_DIR, WRAPPERS_DIR } from './places.js';

/** What an engine gets of the box's variables. It has a PATH. */
export type Variables = Record<string, string> & { PATH: string };

/** With these flags, a runtime leaves cgroups alone. Podman prefers the first. */
const RUNTIMES = { crun: '--cgroup-manager=disabled', runc: '--rootless=true' };
const RESOLV_CONF = `${OWN_DIR}/resolv.conf`;
const CONTROLLERS = { real: '/sys/fs/cgroup/cgroup.controllers', shown: `${OWN_DIR}/controllers` };
/** Without this controller dockerd refuses `--cpus`, which many compose files have. The wrappers drop that limit anyway. */
const CLAIM_CPU_CONTROLLER = `if [ -e ${CONTROLLERS.real} ] && ! grep -qw cpu ${CONTROLLERS.real}; then
  echo cpu $(cat ${CONTROLLERS.real}) >${CONTROLLERS.shown}
  mount --bind ${CONTROLLERS.shown} ${CONTROLLERS.real}
fi`;
/** runc refuses to read a cgroup's file that is covered, so a runtime gets a mount namespace without that cover. */
const UNCOVER_CONTROLLERS = `[ ! ${CONTROLLERS.real} -ef ${CONTROLLERS.shown} ] || exec unshare -m --propagation shared \\
  sh -c 'mount --make-private /sys/fs/cgroup && umount ${CONTROLLERS.real} && exec "$@"' sh "$0" "$@"`;
/** Below commands and containers, and above the guest. */
const OOM_SCORE = 900;

export const findProgram = (name: string, { PATH }: Variables): string | null => Bun.which(name, { PATH });

function wrapperOf(runtime: string, flag: string): string {
  const assignments = Object.entries(GUEST_VARIABLES).map(([name, value]) => `${name}=${value}`);
  return `#!/bin/sh
# Sandpen fits each container to this box before the runtime starts it.
${UNCOVER_CONTROLLERS}
adapt() {
  while [ $# -gt 0 ]; do
    case $1 in create | run | exec) ${[...assignments, ...GUEST_COMMAND].join(' ')} ${ADAPT_WORD} "$@" </dev/null; return ;; esac
    shift
  done
}
adapt "$@" && exec ${singleQuote(runtime)} ${flag} "$@"
`;
}

/** Returns the paths of the wrappers, best first. */
function wrapRuntimes(variables: Variables): string[] {
  mkdirSync(WRAPPERS_DIR, { recursive: true });
  return Object.entries(RUNTIMES).flatMap(([name, flag]) => {
    const runtime = findProgram(name, variables);
    if (!runtime) return [];
    writeFileSync(`${WRAPPERS_DIR}/${name}`, wrapperOf(runtime, flag), { mode: 0o755 });
    return `${WRAPPERS_DIR}/${name}`;
  });
}

/**
 * Runs in the engine's own mount namespace. Engines copy resolv.conf into each container, and write their network's
 * settings in /proc/sys. The guest's folder is covered, so that `-v /:/host` lacks it.
 */
function setUpScript(nesting: Nesting): string {
  return `set -e
mount --make-rshared /
${nesting === 'namespace' ? `mount --bind ${ENGINE.proc}/sys /proc/sys` : ''}
[ ! -d ${ENGINE.cgroup} ] || mount --bind ${ENGINE.cgroup} /sys/fs/cgroup
${CLAIM_CPU_CONTROLLER}
mount -t tmpfs -o ro,mode=700 hidden ${PRIVATE_DIR}
[ ! -e /etc/resolv.conf ] || mount --bind ${RESOLV_CONF} /etc/resolv.conf
${REDIRECT_SCRIPT}
exec "$@"`;
}

function launch(command: string[], nesting: Nesting, variables: Variables, log: string): ReturnType<StartEngine> {
  writeFileSync(RESOLV_CONF, `nameserver ${NAME_SERVER}\n`);
  const enter = [...(nesting === 'namespace' ? ['nsenter', `-U${ENGINE.users}`] : []), 'unshare', '-m'];
  const first = `exec >"$0" 2>&1; echo ${OOM_SCORE} >/proc/self/oom_score_adj; exec "$@"`;
  const child = Bun.spawn(['/bin/sh', '-c', first, log, ...enter, 'sh', '-c', setUpScript(nesting), 'sh', ...command], {
    cwd: '/',
    env: { ...variables, HOME: '/root', PATH: `${WRAPPERS_DIR}:${variables.PATH}` },
    stdio: ['ignore', 'ignore', 'ignore'],
    detached: true,
  });
  return { exited: child.exited, kill: () => child.kill('SIGKILL') };
}

function requireProgram(name: string, debianPackage: string, variables: Variables): string {
  const path = findProgram(name, variables);
  if (path) return path;
  const cure = `Install it in the box or its image, or on the host for the image host: apt-get install ${debianPackage}`;
  throw new Error(`This box has no ${name}. ${cure}`);
}

export function dockerStarter(nesting: Nesting, variables: () => Variables): StartEngine {
  return (socket, log) => {
    const dockerd = requireProgram('dockerd', 'docker.io', variables());
    wrapRuntimes(variables());
    // dockerd refuses a flag that its daemon.json has too, so it gets only the one that it must.
    return launch([dockerd, `--host=unix://${socket}`], nesting, variables(), log);
  };
}

/** Podman serves as root, and its clients are remote ones. A rootless Podman would need more ids than a box has. */
export function podmanStarter(nesting: Nesting, variables: () => Variables): StartEngine {
  return (socket, log) => {
    const podman = requireProgram('podman', 'podman', variables());
    const [runtime] = wrapRuntimes(variables());
    const flags = [
      `--root=${STORES.podman}/storage`,
      '--runroot=/run/containers/storage',
      '--storage-driver=overlay',
      '--cgroup-manager=cgroupfs',
      '--events-backend=file',
      ...(runtime ? [`--runtime=${runtime}`] : []),
    ];
    return launch([podman, ...flags, 'system', 'service', '--time=0', `unix://${socket}`], nesting, variables(), log);
  };
}
