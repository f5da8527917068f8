import { existsSync, lstatSync, realpathSync } from 'node:fs';
import { SandpenError } from '../../../contract/errors.js';
import { BUNDLE_DIR, EGRESS_DIR, SCRATCH_DIR } from '../../../contract/guest-paths.js';
import type { Step } from './enter.js';
import { HIDDEN_IN_USR } from './host-image.js';
import { ID_COUNT, type IdMap, outerId } from './id-map.js';
import { bindMount, kernelMount, type Mount } from './spec.js';

export interface MountPlan {
  /** To run in an instance's `boot` folder. Relative paths keep commas and the host's names out of the options. */
  steps: Step[];
  root: string;
  mounts: Mount[];
}

/**
 * The box's root must be able to walk to its mounts, and the data folder is closed to it. So they are gathered on a
 * tmpfs over this folder, in a mount namespace that ends with the launcher.
 */
export function chooseStage(needed: string[]): string {
  const isFolder = (path: string) => lstatSync(path, { throwIfNoEntry: false })?.isDirectory();
  const paths = needed.map((path) => `${realpathSync(path)}/`);
  const stage = ['/mnt', '/srv', '/media', '/opt', '/boot'].find(
    (folder) => isFolder(folder) && !paths.some((path) => path.startsWith(`${folder}/`)),
  );
  if (!stage) throw new SandpenError('setup_failed', 'This host has no folder to mount boxes on.', 'Run: mkdir /srv');
  return stage;
}

function openStage(stage: string): Step[] {
  return [['private_mounts'], ['mount', 'tmpfs', stage, 'mode=755,size=64k']];
}

function idmapUsr(stage: string, ids: IdMap): Step[] {
  return [
    ['folder', `${stage}/host`],
    ['bind_idmapped', '/usr', `${stage}/host`, `0 ${ids.firstUid} ${ID_COUNT}`],
  ];
}

/** They succeed only where an idmapped mount may be a layer of an overlay: Linux 5.19, on most filesystems. */
export function idmapProbe(stage: string, ids: IdMap): Step[] {
  return [
    ...openStage(stage),
    ...idmapUsr(stage, ids),
    ['folder', `${stage}/empty`],
    ['mount', 'overlay', `${stage}/empty`, `lowerdir=${stage}/empty:${stage}/host`],
  ];
}

export function planMounts(stage: string, ids: IdMap, ownsUsr: boolean, egressDir: string): MountPlan {
  const boxRoot = outerId(ids, 0);
  const flavour = ids.operator ? 'userxattr' : 'redirect_dir=on,index=off,metacopy=off';

  const overlay = (name: string, layers: string[]): Step[] => [
    ['folder', `../disk/${name}`, boxRoot],
    ['folder', `work-${name}`],
    ['folder', `${stage}/${name}`],
    [
      'mount',
      'overlay',
      `${stage}/${name}`,
      `lowerdir=${layers.join(':')},upperdir=../disk/${name},workdir=work-${name},${flavour}`,
    ],
  ];
  const bind = (how: 'bind' | 'bind_read_only', source: string, name: string): Step[] => [
    ['folder', `${stage}/${name}`],
    [how, source, `${stage}/${name}`],
  ];

  const usr: Omit<MountPlan, 'root'> = ownsUsr
    ? {
        steps: [...idmapUsr(stage, ids), ...overlay('usr', ['image/usr', 'image/mask', `${stage}/host`])],
        mounts: [bindMount(`${stage}/usr`, '/usr')],
      }
    : {
        steps: [...bind('bind_read_only', '/usr', 'usr'), ...overlay('local', ['image/usr/local'])],
        mounts: [
          bindMount(`${stage}/usr`, '/usr'),
          ...HIDDEN_IN_USR.filter((name) => existsSync(`/usr/${name}`)).map((name) =>
            name === 'local' ? bindMount(`${stage}/local`, '/usr/local') : kernelMount('tmpfs', `/usr/${name}`, 'ro'),
          ),
        ],
      };

  return {
    root: `${stage}/root`,
    steps: [
      ...openStage(stage),
      ...overlay('root', ['image/root']),
      ...usr.steps,
      ...bind('bind_read_only', 'bundle/.', 'bundle'),
      ...bind('bind', 'scratch', 'scratch'),
      ...bind('bind_read_only', egressDir, 'egress'),
    ],
    mounts: [
      ...usr.mounts,
      bindMount(`${stage}/bundle`, BUNDLE_DIR),
      bindMount(`${stage}/scratch`, SCRATCH_DIR),
      bindMount(`${stage}/egress`, EGRESS_DIR),
    ],
  };
}
