import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import type { Host } from './instance.js';

/** Measures the room that a layer takes. A layer never changes, so each is measured once. */
export function createLayerSizes({
  layersDir,
  enter,
}: Pick<Host, 'layersDir' | 'enter'>): (id: string) => Promise<number> {
  const sizes = new Map<string, number>();
  return async (id) => {
    if (!sizes.has(id)) {
      const read = async (output: AsyncIterable<Uint8Array>) => {
        sizes.set(id, Number.parseInt(await text(output), 10) || 0);
      };
      await enter([['run', 'du', '--summarize', '--block-size=1', join(layersDir, id)]], { read });
    }
    return sizes.get(id) ?? 0;
  };
}
