import type { IncomingMessage, ServerResponse } from 'node:http';
import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import { z } from 'zod';
import { CONSOLE_PATH, CONSOLE_SIGN_IN_PATH } from '../../../api/console-paths.js';
import { SandpenError } from '../../../api/errors.js';
import { text } from '../../../api/fields.js';
import type { Core } from '../../platform/core.js';
import { parseJson, readText } from '../http/body.js';
import { sendError, sendJson } from '../http/reply.js';
import { validate } from '../http/validate.js';
import { cookieFor, requireOwnPage } from './browser.js';
import { createAssets, sendPage } from './page.js';
import type { SignIns } from './sign-ins.js';

const Code = z.strictObject({ code: text(200) });

type Answer = (request: IncomingMessage, response: ServerResponse, params: { name?: string }) => Promise<unknown>;

/** What only the console's page asks for, and so is no part of the API. */
export function serveConsole(app: FastifyInstance, { settings, log, signal }: Core, signIns: SignIns): void {
  const sendAsset = createAssets();

  function route(method: 'GET' | 'POST' | 'DELETE', url: string, answer: Answer): void {
    async function handler(request: FastifyRequest, reply: FastifyReply): Promise<void> {
      const response = reply.hijack().raw;
      response.setHeader('x-content-type-options', 'nosniff').setHeader('cache-control', 'no-store');
      try {
        await answer(request.raw, response, request.params as object);
      } catch (err) {
        if (err instanceof SandpenError) return sendError(response, err, request.id);
        if (signal.aborted || request.raw.errored) return void response.destroy();
        log.error({ err, request_id: request.id, route: url }, 'a request failed');
        sendError(response, new SandpenError('internal', 'The server failed.'), request.id);
      }
    }
    app.route({ method, url, handler, exposeHeadRoute: true });
  }

  route('GET', '/', async (_, response) => response.writeHead(302, { location: `${CONSOLE_PATH}/` }).end());
  route('GET', CONSOLE_PATH, (_, response) => sendPage(response, settings));
  route('GET', `${CONSOLE_PATH}/*`, (_, response) => sendPage(response, settings));
  route('GET', `${CONSOLE_PATH}/assets/:name`, (_, response, { name = '' }) => sendAsset(response, name));

  route('POST', CONSOLE_SIGN_IN_PATH, async (request, response) => {
    requireOwnPage(settings, request.headers);
    const { code } = validate(Code, parseJson(await readText(request)), 'body') as z.output<typeof Code>;
    const { token, cookie, seconds } = await signIns.begin(code);
    await sendJson(response.setHeader('set-cookie', cookieFor(request, cookie, seconds)), 200, { token }, signal);
  });

  route('DELETE', CONSOLE_SIGN_IN_PATH, async (request, response) => {
    await signIns.end(request.headers);
    response.writeHead(204, { 'set-cookie': cookieFor(request, '', 0) }).end();
  });
}
