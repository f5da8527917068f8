// The CLI's executable. It is built as CommonJS, and runs the bundle of `main.ts`.

import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { BUNDLE_FILE, CACHE_FILE, compileBundle } from './code-cache.js';

const bundle = join(__dirname, BUNDLE_FILE);
const cache = join(__dirname, CACHE_FILE);
const script = compileBundle(bundle, readFileSync(bundle), existsSync(cache) ? readFileSync(cache) : undefined);
script.runInThisContext()(require, bundle);
