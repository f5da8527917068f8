import { readFileSync } from 'node:fs';
import { createServer, type Server } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { messageOf, SandpenError } from '../../../api/errors.js';
import type { Settings } from '../../../api/settings.js';
import type { Core } from '../../platform/core.js';
import { type Listener, serveAll } from '../../platform/net/serve.js';
import type { Gate } from '../../sandbox/gate/index.js';

// A client whose machine has gone must not hold its command back for good.
export const SERVER_OPTIONS = { keepAlive: true, keepAliveInitialDelay: 15_000, maxHeaderSize: 1 << 16 };

function plainOrTls({ 'tls-cert': certFile, 'tls-key': keyFile }: Settings): Server {
  if (!certFile && !keyFile) return createServer(SERVER_OPTIONS);
  const hint = 'Give --tls-cert a PEM certificate, and --tls-key its private key.';
  if (!certFile || !keyFile) throw new SandpenError('invalid_request', 'TLS needs a certificate and a key.', hint);
  try {
    return createTlsServer({ ...SERVER_OPTIONS, cert: readFileSync(certFile), key: readFileSync(keyFile) });
  } catch (cause) {
    throw new SandpenError('setup_failed', `${certFile} and ${keyFile} cannot serve TLS: ${messageOf(cause)}`, hint, {
      cause,
    });
  }
}

/** The server's one port. The Host header alone tells the gate's requests from the API's. */
export function createFront({ settings, signal }: Core, gate: Gate, api: Listener): Server {
  const server = serveAll(
    plainOrTls(settings),
    (request, response) => {
      if (gate.owns(request)) return gate.serve(request, response);
      if (request.headers.expect) response.writeContinue();
      api(request, response);
    },
    gate.owns,
  );
  // Node forgets a socket that has changed protocol, and would wait for it when it closes.
  return server.on('connection', (socket) => {
    const close = () => socket.destroy();
    signal.addEventListener('abort', close);
    socket.once('close', () => signal.removeEventListener('abort', close));
  });
}
