import type { UseQueryResult } from '@tanstack/react-query';
import { SandpenError } from '../../../api/errors.js';
import type { Files } from '../../../sdk/files.js';
import { client } from '../../client.js';
import { useLive } from '../../data.js';

/** Any file request wakes its box, and views reload after every action. So check first, or a pause would be undone. */
export async function filesIfAwake(id: string, signal: AbortSignal): Promise<Files> {
  const { info, files } = await client.boxes.get(id, { signal });
  if (info.state !== 'running') throw new SandpenError('wrong_state', `The box is ${info.state}.`, 'Wake it first.');
  return files;
}

/** It does not poll, which would keep the box awake. */
export function useFile<Data>(
  key: [kind: string, id: string, path: string],
  load: (files: Files, options: { signal: AbortSignal }) => Promise<Data>,
): UseQueryResult<Data> {
  return useLive(key, async (options) => load(await filesIfAwake(key[1], options.signal), options), { every: false });
}
