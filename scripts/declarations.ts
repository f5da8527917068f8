import { execFile } from 'node:child_process';
import { mkdir, readdir, readFile, rename, writeFile } from 'node:fs/promises';
import { dirname, join, relative } from 'node:path';
import { promisify } from 'node:util';

const ZOD = 'node_modules/zod';
const RELATIVE_IMPORT = /(?<=(?:from |import\()")\.[^"]*(?=\.js")/g;

/** Copies the declarations that zod's entry point leads to. Returns the paths that it read. */
async function copyZod(to: string): Promise<string[]> {
  const paths = new Set(['index.d.ts']);
  for (const path of paths) {
    const text = await readFile(join(ZOD, path), 'utf8');
    for (const imported of text.match(RELATIVE_IMPORT) ?? []) paths.add(join(dirname(path), `${imported}.d.ts`));
    await mkdir(dirname(join(to, path)), { recursive: true });
    await writeFile(join(to, path), text);
  }
  return [...paths].map((path) => join(ZOD, path));
}

/**
 * Writes the SDK's types. They are inferred from zod schemas, and the SDK has no dependencies, so zod's declarations
 * go with them: otherwise a user's compiler would take every reply for `any`. Returns the paths that were copied.
 */
export async function declareTypes(folder: string): Promise<string[]> {
  await promisify(execFile)('node_modules/.bin/tsc', [
    '--project',
    'tsconfig.sdk.json',
    '--outDir',
    join(folder, '..'),
  ]);
  await rename(join(folder, '../src'), folder);
  for (const name of await readdir(folder, { recursive: true })) {
    if (!name.endsWith('.d.ts')) continue;
    const path = join(folder, name);
    const zod = relative(dirname(name), 'zod/index.js');
    await writeFile(path, (await readFile(path, 'utf8')).replace(/(?<=(?:from |import\()['"])zod(?=['"])/g, zod));
  }
  return copyZod(join(folder, 'zod'));
}
