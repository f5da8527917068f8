import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import { connect as connectTls, TLSSocket } from 'node:tls';
import { ERRORS, SandpenError } from '../../../api/errors.js';
import type { Core } from '../../platform/core.js';
import { forward } from '../../platform/net/forward.js';
import { headersOf, rewrite } from '../../platform/net/headers.js';
import type { KeyWatch } from '../../resources/auth/key-watch.js';
import type { Boxes } from '../boxes/index.js';
import { createAdmission, type GateAuthenticator } from './admission.js';
import { confineCookies, SIGN_IN_PATH, signInCookie, signInFrame, withoutTickets } from './browser.js';
import { boxPortOf } from './origins.js';
import type { BoxPort, Tickets } from './tickets.js';

const HANDSHAKE_MS = 10_000;

/** The one way in to a box's ports. */
export interface Gate {
  owns(request: IncomingMessage): boolean;
  serve(request: IncomingMessage, response: ServerResponse): void;
}

/** The connection leads into that one box already, so the app's certificate has nothing to prove. */
async function overTls(socket: Duplex, { port }: BoxPort): Promise<Duplex> {
  const secure = connectTls({ socket, rejectUnauthorized: false, ALPNProtocols: ['http/1.1'] });
  try {
    await once(secure, 'secureConnect', { signal: AbortSignal.timeout(HANDSHAKE_MS) });
    return secure;
  } catch (cause) {
    secure.on('error', () => {}).destroy();
    throw new SandpenError('upstream_failed', `Port ${port} does not speak TLS.`, 'Serve HTTPS there.', { cause });
  }
}

export function createGate(
  core: Core,
  boxes: Boxes,
  tickets: Tickets,
  keyWatch: KeyWatch,
  authenticator: GateAuthenticator,
): Gate {
  const { clock, log, settings, signal } = core;

  const { byTicket, admit } = createAdmission(core, boxes, tickets, authenticator);

  async function signIn(request: IncomingMessage, response: ServerResponse, boxPort: BoxPort): Promise<void> {
    const query = new URLSearchParams(request.url?.slice(SIGN_IN_PATH.length));
    const ticket = query.get('ticket') ?? '';
    const frame = query.get('frame');
    const { expires_at } = await byTicket([ticket], boxPort);
    const behindTls = settings['gate-domain'] !== 'localhost' && settings['public-url']?.startsWith('https:');
    const cookie = signInCookie(
      ticket,
      (expires_at - clock.now()) / 1000,
      behindTls || request.socket instanceof TLSSocket,
    );
    const canPartition = cookie.endsWith('Secure') || /(^|\.)localhost$/.test(settings['gate-domain']);
    if (frame) return signInFrame(response, frame, cookie, canPartition);
    response
      .writeHead(303, {
        location: '/',
        'set-cookie': cookie,
        'cache-control': 'no-store',
        'referrer-policy': 'no-referrer',
      })
      .end();
  }

  async function relay(request: IncomingMessage, response: ServerResponse, boxPort: BoxPort): Promise<void> {
    const principal = await admit(request, boxPort);
    const box = await principal.awake();
    if (request.socket.destroyed) return;
    const hold = boxes.hold(box.id);
    const unwatch =
      principal.key_id === null ? undefined : keyWatch.watch(principal.key_id, { end: () => response.destroy() });
    response.once('close', () => {
      hold[Symbol.dispose]();
      unwatch?.();
    });
    const headers = rewrite(withoutTickets(headersOf(request.rawHeaders)), (name, value) => {
      if (name === authenticator.header) return undefined;
      return (name === 'host' && principal.host) || value;
    });
    await forward(request, response, {
      key: `${boxPort.port} ${principal.tls} ${box.host_secret}`,
      connect: () =>
        boxes
          .guestOf(box)
          .connect(boxPort.port, signal)
          .then((socket) => (principal.tls ? overTls(socket, boxPort) : socket)),
      path: request.url ?? '/',
      headers,
      rewriteReply: confineCookies,
    });
  }

  async function refuse(
    request: IncomingMessage,
    response: ServerResponse,
    boxPort: BoxPort,
    err: unknown,
  ): Promise<void> {
    if (response.headersSent || response.destroyed || signal.aborted) {
      response.destroy();
      return;
    }
    const request_id = randomUUID();
    if (!(err instanceof SandpenError)) log.error({ err, request_id }, 'the gate failed');
    const error = err instanceof SandpenError ? err : new SandpenError('internal', 'The gate failed.');
    const reworded = await authenticator.reword(boxPort, error).catch(() => undefined);
    const { code } = error;
    const { message, hint } = reworded ?? error;
    const status = reworded?.code ?? ERRORS[code].status;
    const forPerson = request.headers.accept?.includes('text/html');
    response.writeHead(status, {
      'content-type': forPerson ? 'text/plain; charset=utf-8' : 'application/json; charset=utf-8',
      'x-content-type-options': 'nosniff',
      'cache-control': 'no-store',
      ...(status === 401 && { 'www-authenticate': 'Bearer' }),
    });
    response.end(
      `${forPerson ? `${message}\n${hint}` : JSON.stringify(reworded ?? { error: { code, message, hint, request_id } })}\n`,
    );
  }

  return {
    owns: ({ headers }) => boxPortOf(core, headers.host) !== undefined,
    serve(request, response) {
      const boxPort = boxPortOf(core, request.headers.host) ?? { box_id: '', port: 0 };
      const step = request.url?.startsWith(`${SIGN_IN_PATH}?`) ? signIn : relay;
      step(request, response, boxPort).catch((error) => refuse(request, response, boxPort, error));
    },
  };
}
