import { existsSync, renameSync, writeFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ignore } from '../../../api/errors.js';
import { shipped } from '../../platform/util/files.js';
import { type LivePins, SHARED_VIEW_DIR, type SharedFolder } from '../driver.js';
import { createEnter, type Step } from './enter.js';
import type { IdMap } from './id-map.js';

const SETNS: Partial<Record<NodeJS.Architecture, string>> = { x64: '308', arm64: '268' };

export const viewOf = ({ path }: SharedFolder): string => `${SHARED_VIEW_DIR}${path}`;

/** `mounts` are the folder's and its view's, in the namespace of the process `pid`, or else in the launcher's. */
export function pinStep({ path, pins = [] }: SharedFolder, mounts: [string, string], pid = 0): Step {
  const words = pins.flatMap((pin) => [pin.kind, pin.path]);
  return ['run', '/usr/bin/perl', shipped('pins.pl'), SETNS[process.arch] ?? '', `${pid}`, path, ...mounts, ...words];
}

function mountPointsOf(folder: SharedFolder): string[] {
  return (folder.pins ?? []).map(({ kind, path }) => join(kind === 'fixed' ? viewOf(folder) : folder.path, path));
}

function parseMountPoints(mountinfo: string): Set<string> {
  const decode = (field = '') =>
    field.replace(/\\(\d{3})/g, (_, code) => String.fromCharCode(Number.parseInt(code, 8)));
  return new Set(mountinfo.split('\n').map((line) => decode(line.split(' ')[4])));
}

/** Call `record` after each start. */
export function createLivePins(
  { ids, instancesDir }: { ids: IdMap; instancesDir: string },
  pidOf: (instance: string) => number | undefined,
): LivePins & { record(instance: string, folders?: SharedFolder[]): void } {
  // An ordinary user has power over a box's namespaces from outside, and none from a new user namespace beside them.
  const enter = createEnter({ ...ids, operator: null });
  const recordOf = (instance: string) => join(instancesDir, instance, 'boot/pins.json');

  function record(instance: string, folders: SharedFolder[] = []): void {
    if (!folders.some(({ pins }) => pins)) return;
    writeFileSync(`${recordOf(instance)}.new`, JSON.stringify(folders.flatMap(mountPointsOf)));
    renameSync(`${recordOf(instance)}.new`, recordOf(instance));
  }

  return {
    record,
    canAdd: (instance) => existsSync(recordOf(instance)),
    async add(instance, folder) {
      const pid = pidOf(instance);
      if (!pid) return;
      await enter([pinStep(folder, [folder.path, viewOf(folder)], pid)]);
      record(instance, [folder]);
    },
    async areIntact(instance) {
      const pid = pidOf(instance);
      const recorded = pid && (await readFile(recordOf(instance), 'utf8').catch(ignore('ENOENT')));
      const mountinfo =
        recorded && (await readFile(`/proc/${pid}/mountinfo`, 'utf8').catch(ignore('ENOENT', 'EINVAL')));
      if (!recorded || !mountinfo) return true;
      const expected: string[] = JSON.parse(recorded);
      const mounted = parseMountPoints(mountinfo);
      return expected.every((path) => mounted.has(path));
    },
  };
}
