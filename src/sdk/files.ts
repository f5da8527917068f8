import type { Page } from '../contract/fields.js';
import type { FileEntry } from '../contract/files.js';
import type { Input, Params } from '../contract/routes.js';
import type { CopyOptions, Remote } from './copy.js';
import type { Abortable, Transport } from './transport.js';

type Options<Key extends 'GET /v1/{holder}/{id}/files' | 'PUT /v1/{holder}/{id}/files/content'> = Abortable &
  Omit<Input<Key, 'query'>, 'path'>;

/** The files of a box. A relative path starts at /workspace, or at a session's `cwd`. */
export class Files {
  readonly #transport: Transport;
  readonly #params: Params<'GET /v1/{holder}/{id}/files'>;

  /** @internal */
  constructor(transport: Transport, params: Params<'GET /v1/{holder}/{id}/files'>) {
    this.#transport = transport;
    this.#params = params;
  }

  list(path = '.', { signal, ...page }: Options<'GET /v1/{holder}/{id}/files'> = {}): Promise<Page<FileEntry>> {
    return this.#transport.call('GET /v1/{holder}/{id}/files', {
      params: this.#params,
      query: { ...page, path },
      signal,
    });
  }

  stat(path: string, { signal }: Abortable = {}): Promise<FileEntry> {
    return this.#transport.call('GET /v1/{holder}/{id}/files/stat', { params: this.#params, query: { path }, signal });
  }

  stream(path: string, { signal }: Abortable = {}): Promise<AsyncIterable<Uint8Array>> {
    return this.#transport.open('GET /v1/{holder}/{id}/files/content', {
      params: this.#params,
      query: { path },
      signal,
    });
  }

  read(path: string, { signal }: Abortable = {}): Promise<Buffer> {
    const parts = { params: this.#params, query: { path }, signal };
    return this.#transport.retry(
      async (retrying) => (await this.#transport.open('GET /v1/{holder}/{id}/files/content', parts, retrying)).bytes(),
      signal,
    );
  }

  async readText(path: string, options?: Abortable): Promise<string> {
    return (await this.read(path, options)).toString();
  }

  /** The file appears whole or not at all. Missing folders are made. */
  write(
    path: string,
    data: string | Uint8Array | AsyncIterable<Uint8Array>,
    { signal, ...attributes }: Options<'PUT /v1/{holder}/{id}/files/content'> = {},
  ): Promise<FileEntry> {
    const parts = { params: this.#params, query: { ...attributes, path }, upload: data, signal };
    return this.#transport.call('PUT /v1/{holder}/{id}/files/content', parts);
  }

  mkdir(path: string, { signal }: Abortable = {}): Promise<void> {
    return this.#transport.call('POST /v1/{holder}/{id}/files/mkdir', { params: this.#params, body: { path }, signal });
  }

  move(path: string, to: string, { signal }: Abortable = {}): Promise<void> {
    return this.#transport.call('POST /v1/{holder}/{id}/files/move', {
      params: this.#params,
      body: { path, to },
      signal,
    });
  }

  remove(path: string, { recursive, signal }: Abortable & { recursive?: boolean } = {}): Promise<void> {
    return this.#transport.call('DELETE /v1/{holder}/{id}/files', {
      params: this.#params,
      query: { path, recursive },
      signal,
    });
  }

  /** Copies a file or folder in, as `cp -r` would, with modes, times and links. `dir/.` copies what is in `dir`. */
  async upload(local: string, remote: string, options: CopyOptions = {}): Promise<void> {
    await (await import('./copy.js')).upload(this.#remote(remote), local, options);
  }

  /** Copies a file or folder out, as `cp -r` would. Nothing that the box sends can land outside `local`. */
  async download(remote: string, local: string, options: CopyOptions = {}): Promise<void> {
    await (await import('./copy.js')).download(this.#remote(remote), local, options);
  }

  #remote(path: string): Remote {
    return { transport: this.#transport, params: this.#params, path };
  }
}
