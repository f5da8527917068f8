import { type IncomingMessage, type Server, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import { headersOf, headText, rewrite } from './headers.js';

export type Listener = (request: IncomingMessage, response: ServerResponse) => void;

/**
 * Gives `listener` every request that a relay must pass on as it is: those that expect a 100, and those that ask for
 * another protocol. Where `mayUpgrade` says no, the request is served as if it had not asked, as HTTP allows.
 */
export function serveAll(
  server: Server,
  listener: Listener,
  mayUpgrade: (request: IncomingMessage) => boolean = () => true,
): Server {
  server.requestTimeout = 0;
  server.keepAliveTimeout = 72_000;
  server.maxHeadersCount = 0;
  server.on('request', listener).on('checkContinue', listener).on('checkExpectation', listener);

  return server.on('upgrade', (request, duplex, head) => {
    const socket = duplex.on('error', () => {}) as Socket;
    const { method, url, httpVersion, rawHeaders, headers } = request;
    if (head.length > 0) socket.unshift(head);
    // An offer of HTTP/2 may come with a body, which Node has left unread.
    if (!mayUpgrade(request) || method !== 'GET' || /^h2c$/i.test(headers.upgrade ?? '')) {
      const plain = rewrite(headersOf(rawHeaders), (name, value) => (name === 'upgrade' ? undefined : value));
      socket.unshift(Buffer.from(headText(`${method} ${url} HTTP/${httpVersion}`, plain), 'latin1'));
      server.emit(
        socket instanceof TLSSocket && server.listenerCount('secureConnection') > 0 ? 'secureConnection' : 'connection',
        socket,
      );
      return;
    }
    const response = new ServerResponse(request);
    response.shouldKeepAlive = false;
    response.assignSocket(socket);
    socket.on('drain', () => response.emit('drain'));
    response.on('finish', () => socket.destroySoon());
    listener(request, response);
  });
}
