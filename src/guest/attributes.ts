import { attempt } from './attempt.js';
import { bindChecked } from './libc.js';

// Node has no calls for extended attributes.

const NAMESPACE = 'user.';
/** The kernel's bound on a value, and on a list of names. */
const MAX_BYTES = 64 * 1024;

const list = bindChecked<[Buffer, Buffer, number]>('long llistxattr(void *path, void *names, size_t size)');
const get = bindChecked<[Buffer, string, Buffer, number]>(
  'long lgetxattr(void *path, const char *name, void *value, size_t size)',
);
const set = bindChecked<[number, string, Buffer, number, number]>(
  'int fsetxattr(int fd, const char *name, void *value, size_t size, int flags)',
);

let scratch: Buffer | undefined;

/** What a call has put in the scratch buffer. A file that has gone, or a filesystem without attributes, gives nothing. */
function readWith(call: (into: Buffer) => number): string | undefined {
  scratch ??= Buffer.allocUnsafe(MAX_BYTES);
  const into = scratch;
  return attempt(() => into.toString('utf8', 0, call(into)));
}

/** A path's `user.` attributes, without that prefix. */
export function readAttributes(path: string | Buffer): Record<string, string> | undefined {
  const at = Buffer.concat([Buffer.from(path), Buffer.alloc(1)]);
  const names = (readWith((into) => list(at, into, into.length)) ?? '').split('\0');
  const pairs = names
    .filter((name) => name.startsWith(NAMESPACE))
    .map((name) => [name.slice(NAMESPACE.length), readWith((into) => get(at, name, into, into.length)) ?? '']);
  return pairs.length > 0 ? Object.fromEntries(pairs) : undefined;
}

export function writeAttributes(fd: number, attributes: Record<string, string>): void {
  for (const [name, text] of Object.entries(attributes)) {
    const value = Buffer.from(text);
    set(fd, `${NAMESPACE}${name}`, value, value.length, 0);
  }
}
