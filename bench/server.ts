import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Sandpen } from '../src/sdk/index.js';
import { run } from './measure.js';

export const CLI = [process.execPath, '--', resolve('dist/cli.cjs')];

export interface Server extends AsyncDisposable {
  client: Sandpen;
  env: NodeJS.ProcessEnv;
  pid: number;
  /** Waits until the pool is full, and deleted boxes have had time to go. */
  settle(): Promise<void>;
}

/** A server as a first use starts it, but for the settings given. */
export async function startServer(home: string, settings: Record<string, string> = {}): Promise<Server> {
  const env = { PATH: process.env.PATH, SANDPEN_HOME: home, SANDPEN_PORT: '0', ...settings };
  await run([...CLI, 'box', 'list'], env);
  const { url, pid } = JSON.parse(await run([...CLI, 'server', 'status', '--json'], env));
  const client = new Sandpen({ url, apiKey: readFileSync(resolve(home, 'owner.key'), 'utf8') });
  return {
    client,
    env,
    pid,
    async settle() {
      const isFull = ({ pool }: { pool: { ready: number; size: number } }) => pool.ready >= pool.size;
      do await sleep(100);
      while (!isFull(await client.server.status()));
    },
    async [Symbol.asyncDispose]() {
      for (const { id } of (await client.boxes.list({ limit: 1000 })).items)
        await (await client.boxes.get(id)).delete();
      await run([...CLI, 'server', 'stop', '--all'], env);
    },
  };
}
