import { chmod, lchown, link, lstat, rm, symlink, utimes } from 'node:fs/promises';
import { dirname, isAbsolute, join, resolve } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { extract, type Header } from 'tar-stream';
import { ignore, messageOf, SandpenError } from '../api/errors.js';
import { makeFolder, type Owner, placeFile, replace } from './place.js';

/**
 * Unpacks a tar that may be hostile. Symlinks are kept whatever they point at, but none is ever followed, so
 * nothing outside `root` is touched. Setuid bits, devices and pipes are left out.
 */
export async function unpackFolder(tar: AsyncIterable<Uint8Array>, root: string, owner?: Owner): Promise<void> {
  const tree = new Tree(resolve(root), owner);
  await tree.open();
  const entries = extract();
  const feeding = pipeline(tar, entries);
  feeding.catch(() => {});
  try {
    for await (const entry of entries) {
      await tree.add(entry.header, entry as AsyncIterable<Uint8Array>);
      entry.resume();
    }
    await feeding;
  } catch (thrown) {
    // An entry's stream only reports that it was destroyed. The pipeline has the cause.
    const error = messageOf(thrown) === 'Stream was destroyed' ? await feeding.catch((cause) => cause) : thrown;
    if (!/tar header|end of data/.test(messageOf(error))) throw error;
    throw new SandpenError(
      'invalid_request',
      'The archive is damaged or cut short.',
      'Send a whole, uncompressed tar.',
    );
  }
  await tree.close();
}

class Tree {
  readonly #root: string;
  readonly #owner: Owner | undefined;
  /** Known to be real folders. Nothing here replaces a folder, so they stay so. */
  readonly #folders = new Set<string>();
  readonly #attributes = new Map<string, { mode: number; mtime: Date | undefined }>();
  #rootIsNew = false;

  constructor(root: string, owner: Owner | undefined) {
    this.#root = root;
    this.#owner = owner;
  }

  async open(): Promise<void> {
    this.#rootIsNew = await makeFolder(this.#root, this.#owner);
    this.#folders.add(this.#root);
  }

  async add(header: Header, content: AsyncIterable<Uint8Array>): Promise<void> {
    const { name, type, linkname, mtime } = header;
    const path = this.#locate(name);
    const mode = (header.mode ?? 0o644) & 0o777;
    if (type === 'directory') {
      await this.#enter(path);
      if (path !== this.#root || this.#rootIsNew) this.#attributes.set(path, { mode, mtime });
      return;
    }
    await this.#enterParent(path, name);
    if (type === 'symlink') await replace(path, (temporary) => this.#symlink(linkname ?? '', temporary));
    else if (type === 'link') await this.#hardLink(linkname ?? '', path);
    else if (type === 'file' || type === 'contiguous-file') {
      await placeFile(path, content, { mode, modified: mtime, owner: this.#owner });
    }
  }

  /** Folders get their modes last and deepest first, since a read-only one could not have been filled. */
  async close(): Promise<void> {
    for (const [path, { mode, mtime }] of [...this.#attributes].sort(([a], [b]) => b.length - a.length)) {
      if (mtime) await utimes(path, mtime, mtime);
      await chmod(path, mode);
    }
  }

  #locate(name: string): string {
    const parts = name.split(process.platform === 'win32' ? /[\\/]/ : '/');
    if (isAbsolute(name) || parts.includes('..')) throw unsafe(name, 'leads out of the folder');
    return join(this.#root, ...parts);
  }

  async #enterParent(path: string, name: string): Promise<void> {
    if (path === this.#root) throw unsafe(name, 'would replace the folder itself');
    await this.#enter(dirname(path));
  }

  async #enter(path: string): Promise<void> {
    if (this.#folders.has(path)) return;
    await this.#enter(dirname(path));
    const found = await lstat(path).catch(ignore('ENOENT'));
    if (!found) await makeFolder(path, this.#owner);
    else if (!found.isDirectory()) {
      throw new SandpenError('file_error', `${path} is in the way of a folder.`, 'Remove it, or copy elsewhere.');
    }
    this.#folders.add(path);
  }

  async #symlink(target: string, path: string): Promise<void> {
    await symlink(target, path);
    if (this.#owner) await lchown(path, this.#owner.uid, this.#owner.gid);
  }

  async #hardLink(target: string, path: string): Promise<void> {
    const original = this.#locate(target);
    await this.#enterParent(original, target);
    if (!(await lstat(original)).isFile()) throw unsafe(target, 'is linked to, but is not a file');
    if (original === path) return;
    await rm(path, { force: true });
    await link(original, path);
  }
}

function unsafe(name: string, problem: string): SandpenError {
  const message = `The archive's entry ${JSON.stringify(name.slice(0, 200))} ${problem}.`;
  return new SandpenError('invalid_request', message, 'Pack it with relative paths: tar -C DIR -c .');
}
