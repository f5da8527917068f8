import { randomBytes } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import type { ServerResponse } from 'node:http';
import { extname } from 'node:path';
import { promisify } from 'node:util';
import { gzip } from 'node:zlib';
import { ignore, SandpenError } from '../../../api/errors.js';
import type { Settings } from '../../../api/settings.js';
import { shipped } from '../../platform/util/files.js';

const TYPES: Record<string, string> = {
  '.js': 'text/javascript; charset=utf-8',
  '.css': 'text/css; charset=utf-8',
  '.svg': 'image/svg+xml',
  '.woff2': 'font/woff2',
};

function policyOf({ 'gate-domain': gate }: Settings, nonce: string): string {
  return [
    "default-src 'none'",
    "script-src 'self'",
    // The terminal writes style sheets of its own.
    `style-src 'self' 'nonce-${nonce}'`,
    "img-src 'self'",
    "font-src 'self'",
    "connect-src 'self'",
    `frame-src http://*.${gate}:* https://*.${gate}:*`,
    "frame-ancestors 'none'",
    "base-uri 'none'",
    "form-action 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
  ].join('; ');
}

/** Every view is this one page. */
export async function sendPage(response: ServerResponse, settings: Settings): Promise<void> {
  const page = await readFile(shipped('console/index.html'), 'utf8');
  const nonce = randomBytes(16).toString('base64');
  response.writeHead(200, {
    'content-type': 'text/html; charset=utf-8',
    'content-security-policy': policyOf(settings, nonce),
    'cross-origin-opener-policy': 'same-origin',
    'referrer-policy': 'same-origin',
  });
  response.end(page.replace('{{nonce}}', nonce));
}

/** An asset's name holds a hash of its content, so both sides may keep it for good. */
export function createAssets(): (response: ServerResponse, name: string) => Promise<void> {
  const kept = new Map<string, { plain: Buffer; packed: Buffer }>();

  async function load(name: string) {
    const isAsset = /^[\w-]{1,100}\.\w+$/.test(name) && extname(name) in TYPES;
    const plain = isAsset && (await readFile(shipped(`console/assets/${name}`)).catch(ignore('ENOENT')));
    if (!plain) throw new SandpenError('not_found', 'The console has no such file.', 'Reload the page.');
    const asset = { plain, packed: await promisify(gzip)(plain) };
    kept.set(name, asset);
    return asset;
  }

  return async (response, name) => {
    const { plain, packed } = kept.get(name) ?? (await load(name));
    const packs = /\bgzip\b/.test(`${response.req.headers['accept-encoding']}`);
    response.writeHead(200, {
      'content-type': TYPES[extname(name)],
      'cache-control': 'public, max-age=31536000, immutable',
      vary: 'accept-encoding',
      ...(packs && { 'content-encoding': 'gzip' }),
    });
    response.end(packs ? packed : plain);
  };
}
