import { randomUUID } from 'node:crypto';
import { mkdirSync } from 'node:fs';
import { lstat, readdir, rename } from 'node:fs/promises';
import { join } from 'node:path';
import { ignore, messageOf, SandpenError } from '../../../api/errors.js';
import { tarEntries } from '../../../protocol/tar-entries.js';
import { fsyncPath, shipped } from '../../platform/util/files.js';
import type { Layers } from '../driver.js';
import type { Enter, Step } from './enter.js';
import { type IdMap, outerId } from './id-map.js';
import { LayerPlan, type Operation } from './layer-plan.js';

const LAYER_ID = /^[a-z0-9]{1,64}$/;
/** A folder that is being filled or emptied. */
const DRAFT = '.draft-';

/** mknodat(2), fchownat(2), utimensat(2) and lsetxattr(2). */
const SYSCALLS: Partial<Record<NodeJS.Architecture, string[]>> = {
  x64: ['259', '260', '280', '189'],
  arm64: ['33', '54', '88', '6'],
};

/** Keeps each layer as a folder that an overlay can take as a lower layer. Removes the drafts of an earlier server. */
export async function openLayers(folder: string, ids: IdMap, enter: Enter): Promise<Layers> {
  // Layers hold setuid files, which no other user may reach.
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  const erase = (path: string) => enter([['run', 'rm', '-rf', '--', path]]);
  const newDraft = () => join(folder, `${DRAFT}${randomUUID()}`);
  const opaque = `${ids.operator ? 'user' : 'trusted'}.overlay.opaque`;

  function pathOf(id: string): string {
    if (!LAYER_ID.test(id)) throw new Error(`${JSON.stringify(id)} is not a layer's id.`);
    return join(folder, id);
  }
  const has = async (id: string) => (await lstat(pathOf(id)).catch(ignore('ENOENT'))) !== undefined;

  for (const name of await readdir(folder)) {
    // A dead server's unpacker may still be writing the draft. It then removes the draft itself.
    if (name.startsWith(DRAFT)) await erase(join(folder, name)).catch(() => {});
  }

  return {
    has,
    list: async () => (await readdir(folder)).filter((name) => LAYER_ID.test(name)),

    async add(id, tar, signal) {
      const path = pathOf(id);
      const draft = newDraft();
      const unpacker = ['/usr/bin/perl', shipped('layer.pl'), draft, opaque, ...(SYSCALLS[process.arch] ?? [])];
      try {
        await enter(
          [
            ['run', ...unpacker],
            // After a power cut, a layer under its final name must be whole.
            ['run', 'sync', '--file-system', draft],
          ],
          { input: instructions(tar, ids, signal) },
        );
        if (!(await has(id))) await rename(draft, path).catch(ignore('ENOTEMPTY', 'EEXIST'));
        await fsyncPath(folder);
      } catch (error) {
        signal.throwIfAborted();
        throw explain(error);
      } finally {
        if (await lstat(draft).catch(ignore('ENOENT'))) await erase(draft);
      }
    },

    async remove(id) {
      // Renamed first, so that a crash leaves no part of a layer under its id.
      const draft = newDraft();
      if (!(await rename(pathOf(id), draft).then(() => true, ignore('ENOENT')))) return;
      await fsyncPath(folder);
      await erase(draft);
    },
  };
}

/** Measures the disk space that a layer takes. A layer never changes, so each is measured once. */
export function createLayerSizes(folder: string, enter: Enter): (id: string) => Promise<number> {
  const sizes = new Map<string, number>();
  return async (id) => {
    const measure: Step = ['run', 'du', '--summarize', '--block-size=1', join(folder, id)];
    if (!sizes.has(id)) sizes.set(id, Number.parseInt(await enter.output([measure]), 10) || 0);
    return sizes.get(id) ?? 0;
  };
}

async function* instructions(
  tar: AsyncIterable<Uint8Array>,
  ids: IdMap,
  signal: AbortSignal,
): AsyncGenerator<Uint8Array> {
  function encode({ verb, path, target = '', attributes }: Operation, size = 0): Buffer {
    const { uid = 0, gid = 0, mode = 0, mtime = 0 } = attributes ?? {};
    const line = [verb, outerId(ids, uid), outerId(ids, gid), mode, mtime, size, path.length, target.length];
    signal.throwIfAborted();
    return Buffer.from(`${line.join(' ')}\n${path}${target}`, 'latin1');
  }

  const plan = new LayerPlan();
  for await (const entry of tarEntries(tar)) {
    for (const operation of plan.add(entry)) {
      yield encode(operation, entry.header.size);
      if (operation.verb !== 'file') continue;
      for await (const chunk of entry.content) {
        signal.throwIfAborted();
        yield chunk;
      }
    }
  }
  for (const operation of plan.finish()) yield encode(operation);
  yield Buffer.from('end\n');
}

function explain(cause: unknown): unknown {
  if (cause instanceof SandpenError) return cause;
  const stderr = messageOf(cause).replace(/\n\/usr\/bin\/perl failed$/, '');
  const message = `A layer could not be unpacked: ${stderr.slice(-300)}`;
  if (/No space left|quota exceeded/.test(stderr)) return new SandpenError('host_full', message, undefined, { cause });
  return new SandpenError('setup_failed', message, undefined, { cause });
}
