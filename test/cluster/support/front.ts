import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import { splice } from '../../../src/protocol/splice.js';
import { podsIn } from './kubectl.js';

export interface Front extends Disposable {
  url: string;
  /** The replica that was last asked for a path like this. */
  serving(path: string): string | undefined;
  /** Looks again at which replicas are ready, and returns them. */
  refresh(): Promise<string[]>;
}

interface Forward {
  child: ChildProcess;
  port: number;
}

export async function readyReplicas(namespace: string): Promise<string[]> {
  const pods = await podsIn(namespace, '--selector', 'app.kubernetes.io/name=sandpen');
  return pods.flatMap(({ metadata, status }) =>
    !metadata?.deletionTimestamp && status?.containerStatuses?.[0]?.ready ? (metadata?.name ?? []) : [],
  );
}

/** A load balancer on loopback, which needs no more of a cluster than kubectl does. Connections take turns. */
export async function openFront(namespace: string): Promise<Front> {
  const forwards = new Map<string, Forward>();
  const asked: { pod?: string; line: string }[] = [];
  let [turn, refreshing] = [0, undefined as Promise<string[]> | undefined];

  async function forward(pod: string): Promise<void> {
    const args = ['--namespace', namespace, 'port-forward', '--address=127.0.0.1', pod, ':8081'];
    const child = spawn('kubectl', args, { stdio: ['ignore', 'pipe', 'ignore'] });
    const [said] = await Promise.race([once(child.stdout, 'data'), once(child, 'exit')]);
    const port = Number(/:(\d+) ->/.exec(`${said}`)?.[1]);
    child.stdout.resume();
    child.once('exit', () => forwards.get(pod)?.child === child && forwards.delete(pod));
    if (port) forwards.set(pod, { child, port });
  }

  function refresh(): Promise<string[]> {
    refreshing ??= readyReplicas(namespace)
      .then(async (ready) => {
        await Promise.all(ready.filter((pod) => !forwards.has(pod)).map(forward));
        for (const [pod, { child }] of forwards) if (!ready.includes(pod) && forwards.delete(pod)) child.kill();
        return ready;
      })
      .finally(() => {
        refreshing = undefined;
      });
    return refreshing;
  }

  const server = createServer({ allowHalfOpen: true, noDelay: true }, async (client) => {
    client.on('error', () => {});
    if (forwards.size === 0) await refresh();
    const [pod, to] = [...forwards][turn++ % forwards.size] ?? [];
    if (!to) return void client.destroy();
    client.on('data', (chunk) => asked.push({ pod, line: chunk.toString('latin1', 0, 200) }));
    splice(client, connect({ port: to.port, host: '127.0.0.1', noDelay: true }));
  });
  await Promise.all([once(server.listen(0, '127.0.0.1'), 'listening'), refresh()]);

  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    serving: (path) => asked.findLast(({ line }) => line.split('\r')[0]?.includes(path))?.pod,
    refresh,
    [Symbol.dispose]() {
      server.close();
      for (const { child } of forwards.values()) child.kill();
    },
  };
}
