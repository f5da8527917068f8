import { randomBytes } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { extname } from 'node:path';
import { promisify } from 'node:util';
import { gzip } from 'node:zlib';
import { z } from 'zod';
import {
  CONSOLE_DRAFTS_PATH,
  CONSOLE_OUTPUT_PATH,
  CONSOLE_PATH,
  CONSOLE_SIGN_IN_PATH,
} from '../../../api/console-paths.js';
import { ignore, SandpenError } from '../../../api/errors.js';
import { text } from '../../../api/fields.js';
import type { Settings } from '../../../api/settings.js';
import type { Core } from '../../platform/core.js';
import { shipped } from '../../platform/util/files.js';
import { parseJson, readText } from '../http/body.js';
import { openExchange, runExchange } from '../http/exchange.js';
import { sendError, sendJson } from '../http/reply.js';
import type { Router } from '../http/router.js';
import { validate } from '../http/validate.js';
import { sendOutputFrame } from './output-frame.js';
import { cookieFor, requireOwnPage, type SignIns } from './sign-ins.js';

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
    // The notebook's charts come as data.
    "img-src 'self' data:",
    "font-src 'self'",
    "connect-src 'self'",
    `frame-src 'self' http://*.${gate}:* https://*.${gate}:*`,
    "frame-ancestors 'none'",
    "base-uri 'none'",
    "form-action 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
  ].join('; ');
}

/** Every view is this one page. */
async function sendPage(response: ServerResponse, settings: Settings): Promise<void> {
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
function createAssets(): (response: ServerResponse, name: string) => Promise<void> {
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

const Code = z.strictObject({ code: text(200) });

type Answer = (request: IncomingMessage, response: ServerResponse, params: { name?: string }) => Promise<unknown>;

/** What only the console's page asks for, and so is no part of the API. */
export function serveConsole(router: Router, core: Core, signIns: SignIns): void {
  const { settings, signal } = core;
  const sendAsset = createAssets();

  function route(method: 'GET' | 'POST' | 'DELETE', url: string, answer: Answer): void {
    router.on(method === 'GET' ? ['GET', 'HEAD'] : [method], url, ({ id, request, response, params }) =>
      runExchange(core, openExchange(id, url, request, response), {
        answer: () => answer(request, response, params),
        refuse: (error) => sendError(response, error, id),
      }),
    );
  }

  route('GET', '/', async (_, response) => response.writeHead(302, { location: `${CONSOLE_PATH}/` }).end());
  route('GET', CONSOLE_PATH, (_, response) => sendPage(response, settings));
  route('GET', `${CONSOLE_PATH}/*`, (_, response) => sendPage(response, settings));
  route('GET', CONSOLE_OUTPUT_PATH, (_, response) => sendOutputFrame(response));
  route('GET', `${CONSOLE_PATH}/assets/:name`, (_, response, { name = '' }) => sendAsset(response, name));

  route('POST', CONSOLE_SIGN_IN_PATH, async (request, response) => {
    requireOwnPage(settings, request.headers);
    const { code } = validate(Code, parseJson(await readText(request)), 'body') as z.output<typeof Code>;
    const { token, cookie, seconds } = await signIns.begin(code);
    await sendJson(response.setHeader('set-cookie', cookieFor(request, cookie, seconds)), 200, { token }, signal);
  });

  route('GET', CONSOLE_DRAFTS_PATH, async (request, response) => {
    await sendJson(response, 200, await signIns.draftsSecret(request.headers), signal);
  });

  route('DELETE', CONSOLE_SIGN_IN_PATH, async (request, response) => {
    await signIns.end(request.headers);
    response.writeHead(204, { 'set-cookie': cookieFor(request, '', 0) }).end();
  });
}
