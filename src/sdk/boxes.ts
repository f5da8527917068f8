import type { Box as BoxInfo } from '../api/boxes.js';
import type { Page } from '../api/fields.js';
import type { Input } from '../api/routes.js';
import { Box } from './box.js';
import { Holder } from './holder.js';
import type { Abortable, Transport } from './transport.js';

export type BoxOptions = Abortable & Input<'POST /v1/boxes', 'body'>;

export interface Boxes {
  /** Resolves once the box runs. With `throwaway`, it is deleted soon after this process ends, however that happens. */
  create(options?: BoxOptions): Promise<Box>;
  get(idOrName: string, options?: Abortable): Promise<Box>;
  list(options?: Abortable & Input<'GET /v1/boxes', 'query'>): Promise<Page<BoxInfo>>;
  /** A box's commands and files, with no request to look it up first. */
  at(idOrName: string): Holder;
}

export function createBoxes(transport: Transport): Boxes {
  return {
    async create({ signal, ...body } = {}) {
      const box = new Box(transport, await transport.call('POST /v1/boxes', { body, signal }));
      if (body.throwaway) await box.keepAlive();
      return box;
    },
    get: async (id, { signal } = {}) =>
      new Box(transport, await transport.call('GET /v1/boxes/{id}', { params: { id }, signal })),
    list: ({ signal, ...query } = {}) => transport.call('GET /v1/boxes', { query, signal }),
    at: (id) => new Holder(transport, { holder: 'boxes', id }),
  };
}
