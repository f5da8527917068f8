import { chownSync, mkdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { Webhook } from 'standardwebhooks';
import { expect } from 'vitest';
import { endpoints } from '../../src/api/routes.js';
import { succeed } from './processes.js';

let made = 0;

/** The dispatch routes of a server, as a person with curl uses them. */
export function dispatchOn(server) {
  const call = (route: string, fields = {}, options = {}) =>
    server.http('GET', `/api/${route}?${new URLSearchParams(fields)}`, options);

  async function api(route: string, fields = {}) {
    const acts = /^(create|send|forward|kill|auto-commit)$/.test(route);
    const { status, body } = await (acts
      ? server.http('POST', `/api/${route}`, { body: fields })
      : call(route, fields));
    if (status !== 200) throw Object.assign(new Error(body.error.message), body.error);
    expect(endpoints.find(({ path }) => path === `/api/${route}`).reply.parse(body)).toEqual(body);
    return body;
  }

  /** A new workspace, and the host's view of it. */
  async function workspace(settings = {}) {
    const { name, path } = await server.client.workspaces.create({ name: `w${++made}`, ...settings });
    const { uid, gid } = statSync(path);
    const asOwner = uid === process.getuid() ? [] : ['setpriv', `--reuid=${uid}`, `--regid=${gid}`, '--clear-groups'];
    const person = { GIT_AUTHOR_NAME: 't', GIT_COMMITTER_NAME: 't', EMAIL: 't@example.com', PATH: process.env.PATH };
    return {
      name,
      path,
      read: (file: string) => readFileSync(join(path, file), 'utf8'),
      write(file: string, content: string | Buffer) {
        mkdirSync(dirname(join(path, file)), { recursive: true });
        writeFileSync(join(path, file), content);
        for (let at = join(path, file); at !== path; at = dirname(at)) chownSync(at, uid, gid);
      },
      /** The person's own shell. */
      sh: (script: string) => succeed([...asOwner, 'sh', '-ec', script], { cwd: path, env: person }),
    };
  }

  async function terminal(dir: string, fields = {}) {
    const { name: session, box_id } = await api('create', { type: 'bash', dir, ...fields });
    const monitor = (wait = 0) => api('session-monitor', { session, wait });
    const send = (sent: string | object) =>
      api('send', { session, ...(typeof sent === 'string' ? { text: sent } : sent) });
    const capture = async () => (await api('capture', { session })).content;
    return {
      ...{ session, box_id, monitor, send, capture },
      run: (line: string) => send(line).then(() => monitor(120)),
      shows: (expected: string | RegExp) => expect.poll(capture).toMatch(expected),
      reaches: (status: string) => expect.poll(monitor, { timeout: 120_000 }).toMatchObject({ status }),
      forward: (task: string) => api('forward', { session, task }),
      kill: () => api('kill', { session }),
    };
  }

  return { api, call, workspace, terminal };
}

/** Listens for notifications, and checks each signature as a receiver would. `answer` gives the status. */
export async function receiveHooks(server, internet, answer = (_count: number) => 204) {
  const webhook = new Webhook((await server.client.terminals.webhookSecret()).secret);
  const received = [];
  const { port } = await internet.http(async (request, response) => {
    const body = webhook.verify(await text(request), request.headers) as object;
    received.push({ id: request.headers['webhook-id'], ...body });
    response.writeHead(answer(received.length)).end();
  });
  return { received, url: `http://127.0.0.1:${port}/done` };
}
