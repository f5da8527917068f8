import type { Duplex } from 'node:stream';
import type { Page } from '../api/fields.js';
import type { Ticket } from '../api/network.js';
import type { Params } from '../api/routes.js';
import type { ListeningPort } from '../api/usage.js';
import type { Abortable, Transport } from './transport.js';

type Place = Params<'GET /v1/{holder}/{id}/egress'>;

/** The ways in to a box's ports. Using one wakes a box that sleeps. */
export class Ports {
  readonly #transport: Transport;
  readonly #params: Place;

  /** @internal */
  constructor(transport: Transport, params: Place) {
    this.#transport = transport;
    this.#params = params;
  }

  /** The TCP ports that listen on loopback. A box that sleeps has none, and is not woken. */
  list({ signal }: Abortable = {}): Promise<Page<ListeningPort>> {
    return this.#transport.call('GET /v1/{holder}/{id}/ports', { params: this.#params, signal });
  }

  /** A ticket for HTTP and WebSockets through the gate. `ttl` is 15 minutes by default. */
  url(port: number, { ttl, signal }: Abortable & { ttl?: number | string } = {}): Promise<Ticket> {
    const params = { ...this.#params, port: `${port}` };
    return this.#transport.call('POST /v1/{holder}/{id}/ports/{port}/tickets', { params, body: { ttl }, signal });
  }

  /** Joins a socket of yours to a TCP port. Resolves once the far side has closed. */
  async relay(port: number, socket: Duplex, { signal }: Abortable = {}): Promise<void> {
    const { pipeline } = await import('node:stream/promises');
    const params = { ...this.#params, port: `${port}` };
    const upload = { [Symbol.asyncIterator]: () => socket.iterator({ destroyOnReturn: false }) };
    const reply = await this.#transport.open('POST /v1/{holder}/{id}/ports/{port}/relay', { params, upload, signal });
    await pipeline(reply, socket);
  }
}
