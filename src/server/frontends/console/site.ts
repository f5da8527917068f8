import type { IncomingMessage, ServerResponse } from 'node:http';
import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import { z } from 'zod';
import { CONSOLE_PATH, CONSOLE_SIGN_IN_PATH } from '../../../api/console-paths.js';
import { text } from '../../../api/fields.js';
import type { Core } from '../../platform/core.js';
import { parseJson, readText } from '../http/body.js';
import { openExchange, runExchange } from '../http/exchange.js';
import { sendError, sendJson } from '../http/reply.js';
import { validate } from '../http/validate.js';
import { cookieFor, requireOwnPage } from './browser.js';
import { createAssets, sendPage } from './page.js';
import type { SignIns } from './sign-ins.js';

const Code = z.strictObject({ code: text(200) });

type Answer = (request: IncomingMessage, response: ServerResponse, params: { name?: string }) => Promise<unknown>;

/** What only the console's page asks for, and so is no part of the API. */
export function serveConsole(app: FastifyInstance, core: Core, signIns: SignIns): void {
  const { settings, signal } = core;
  const sendAsset = createAssets();

  function route(method: 'GET' | 'POST' | 'DELETE', url: string, answer: Answer): void {
    function handler({ id, raw: request, params }: FastifyRequest, reply: FastifyReply): Promise<void> {
      const response = reply.hijack().raw;
      return runExchange(core, openExchange(id, url, request, response), {
        answer: () => answer(request, response, params as object),
        refuse: (error) => sendError(response, error, id),
      });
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
