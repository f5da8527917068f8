import { normalizeHost } from '../api/hosts.js';
import { answerTo, type Question, readQuestion } from './dns.js';
import type { Egress } from './egress.js';

async function answer(question: Question, egress: Egress): Promise<Buffer> {
  const host = normalizeHost(question.name);
  return answerTo(question, host && !host.endsWith('.arpa') ? await egress.resolve(host) : undefined);
}

/** The box's name server. It asks no other. */
export function serveNames(egress: Egress): Promise<unknown> {
  return Bun.udpSocket({
    hostname: '127.0.0.1',
    port: 53,
    socket: {
      data(socket, query, port, address) {
        const question = readQuestion(query);
        if (!question) return;
        answer(question, egress)
          .then((reply) => socket.send(reply, port, address))
          .catch(() => {});
      },
      // A reply to a program that has gone comes back as an error.
      error() {},
    },
  });
}
