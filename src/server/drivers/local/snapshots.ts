import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { messageOf, SandpenError } from '../../../contract/errors.js';
import { shipped } from '../../support/disk.js';
import type { Snapshots } from '../driver.js';
import { hasLimitedDisk, mountLimitedDisk, removeLimitedDisk } from './disk.js';
import type { Step } from './enter.js';
import type { Host } from './instance.js';
import { bind, OVERLAYS, openStage } from './mounts.js';

/** lgetxattr(2), lsetxattr(2) and llistxattr(2). */
const XATTR_SYSCALLS: Partial<Record<NodeJS.Architecture, string[]>> = {
  x64: ['192', '189', '195'],
  arm64: ['9', '6', '12'],
};

/**
 * A snapshot is a folder among the layers, with an upper layer for each of its box's overlays. It is drafted in the
 * instance's folder and renamed into place, so it exists whole or not at all.
 */
export function createSnapshots({ instancesDir, layersDir, stage, ids, enter }: Host): Snapshots {
  async function make(instance: string, id: string, fill: (folder: string, draft: string) => Step[]): Promise<void> {
    const [folder, layer] = [join(instancesDir, instance), join(layersDir, id)];
    const draft = join(folder, 'draft');
    const clear: Step[] = [
      ['lock', folder],
      ['run', 'rm', '-rf', draft],
    ];
    // A launcher that a dead server left at work may finish the job while we wait for the lock.
    await enter(clear);
    if (existsSync(layer)) return;
    try {
      await enter([['lock', folder], ...fill(folder, draft), ['rename', draft, layer]]);
    } catch (cause) {
      await enter(clear);
      const code = /No space left/.test(messageOf(cause)) ? 'host_full' : 'box_failed';
      throw new SandpenError(code, `The box's disk could not be copied: ${messageOf(cause).slice(-300)}`, undefined, {
        cause,
      });
    }
  }

  /** The box may be able to change the tree meanwhile, so cp gets a root that holds nothing else but the host's /usr. */
  function copying(folder: string, draft: string): Step[] {
    return [
      ['folder', draft],
      ...openStage(stage),
      ...(hasLimitedDisk(folder) ? [mountLimitedDisk(folder)] : []),
      ['folder', join(folder, 'disk/upper')],
      ...bind('bind_read_only', '/usr', `${stage}/usr`),
      ...bind('bind_read_only', join(folder, 'disk/upper'), `${stage}/from`),
      ...bind('bind', draft, `${stage}/to`),
      ['run', 'ln', '-s', 'usr/lib', 'usr/lib64', stage],
      ['run', 'chroot', stage, '/usr/bin/cp', '--archive', '--reflink=auto', '/from/.', '/to'],
    ];
  }

  return {
    copy: (instance, id) => make(instance, id, copying),

    async move(instance, id) {
      const [folder, layer] = [join(instancesDir, instance), join(layersDir, id)];
      if (hasLimitedDisk(folder))
        return make(instance, id, copying).then(() =>
          enter([['run', 'sync', '--file-system', layer], removeLimitedDisk(folder)]),
        );
      const upper = join(folder, 'disk/upper');
      await enter([['lock', folder]]);
      if (!existsSync(layer))
        await enter([
          ['lock', folder],
          ['folder', upper],
          ['rename', upper, layer],
        ]);
    },

    flatten: (instance, chain, id) =>
      make(instance, id, (_, draft) => [
        ['folder', draft],
        ...OVERLAYS.map((name): Step => {
          const layers = chain.map((each) => join(layersDir, each, name)).reverse();
          const prefix = ids.operator ? 'user' : 'trusted';
          return [
            'run',
            '/usr/bin/perl',
            shipped('flatten.pl'),
            ...(XATTR_SYSCALLS[process.arch] ?? []),
            prefix,
            join(draft, name),
            ...layers,
          ];
        }),
      ]),
  };
}
