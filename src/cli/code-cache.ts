import { Script } from 'node:vm';

// Parsing and compiling the CLI's bundle would be the largest part of a short command's time, so the build stores
// V8's bytecode for it.

export const BUNDLE_FILE = 'commands.cjs';
export const CACHE_FILE = 'commands.cache';

/** V8 checks little more than the source's length, so a cache starts with all that it is valid for: this Node, and the source. */
export function cachePrefix(source: Buffer): Buffer {
  return Buffer.concat([
    Buffer.from(`${process.version} ${process.versions.v8} ${process.arch} ${source.length}\n`),
    source,
  ]);
}

/** The script's value is the bundle as a function. A cache that does not fit is ignored. */
export function compileBundle(filename: string, source: Buffer, cache?: Buffer): Script {
  const prefix = cachePrefix(source);
  const cachedData = cache?.subarray(0, prefix.length).equals(prefix) ? cache.subarray(prefix.length) : undefined;
  return new Script(`(function (require, __filename) {${source}\n})`, { filename, cachedData });
}
