import { normalizeHost } from '../api/hosts.js';
import type { Egress } from './egress.js';

const NO_SUCH_NAME = 3;

async function answer(query: Buffer, egress: Egress): Promise<Buffer> {
  // Loaded on first use, because every idle box would pay for it.
  const dns = await import('dns-packet');
  const { id, questions = [] } = dns.decode(query);
  const [{ name = '', type = '' } = {}] = questions;
  const host = normalizeHost(name);
  const data = host && !host.endsWith('.arpa') ? await egress.resolve(host) : undefined;
  return dns.encode({
    type: 'response',
    id,
    flags: dns.RECURSION_DESIRED | dns.RECURSION_AVAILABLE | (data ? 0 : NO_SUCH_NAME),
    questions: questions.slice(0, 1),
    answers: data && type === 'A' ? [{ type, name, ttl: 1, data }] : [],
  });
}

/** The box's name server. It asks no other. */
export function serveNames(egress: Egress): Promise<unknown> {
  return Bun.udpSocket({
    hostname: '127.0.0.1',
    port: 53,
    socket: {
      data(socket, query, port, address) {
        answer(query, egress)
          .then((reply) => socket.send(reply, port, address))
          .catch(() => {});
      },
      // A reply to a program that has gone comes back as an error.
      error() {},
    },
  });
}
