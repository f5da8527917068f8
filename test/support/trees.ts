import { readFileSync } from 'node:fs';
import { join } from 'node:path';

export const TREES_PY = join(import.meta.dirname, 'trees.py');

/** A command of trees.py that needs no file, so it also runs in a box. */
export const trees = (...args: (string | number)[]) => [
  'python3',
  '-c',
  readFileSync(TREES_PY, 'utf8'),
  ...args.map(String),
];
