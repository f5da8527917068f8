import { execFile } from 'node:child_process';
import { promisify } from 'node:util';

const LOADER = 'ld.so';

/** Where two programs differ, the first one's holds. */
export function parseLdd(output: string): Map<string, string> {
  const found = [...output.matchAll(/^\t(?:(\S+) => )?(\/.*) \(0x/gm)];
  return new Map(found.reverse().map(([, name, path = '']) => [name && !name.includes('/') ? name : LOADER, path]));
}

/** The shared libraries that these programs load, each by its name. */
export async function librariesOf(...programs: string[]): Promise<Map<string, string>> {
  return parseLdd((await promisify(execFile)('/usr/bin/ldd', programs)).stdout);
}
