import { randomBytes } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, beforeEach, expect, inject, onTestFinished } from 'vitest';
import { ignore } from '../../src/api/errors.js';
import { startOf } from '../../src/api/home.js';
import { stopAndWait } from '../../src/cli/commands/server/index.js';
import { chooseConnection } from '../../src/sdk/connection.js';
import { Sandpen } from '../../src/sdk/index.js';
import { readOrEmpty } from '../../src/server/runtime/local/processes.js';
import { linkHostImage } from './host-image.js';
import { asOrdinaryUser } from './ordinary-user.js';
import { createDatabase } from './postgres.js';
import { CHECKOUT, CLI, type LaunchOptions, launch, processesWith, removeTree, succeed } from './processes.js';
import { newStorageUrl, S3_ENV } from './s3.js';

export { CHECKOUT, CLI };

const isRoot = process.getuid?.() === 0;

/** A data folder, and the built CLI pointed at it. With `start`, a real server runs on it. */
class Installation {
  readonly folder = join(tmpdir(), `sandpen-test-${randomBytes(4).toString('hex')}`);
  readonly home = join(this.folder, 'home');
  readonly env: Record<string, string | undefined> = {
    PATH: process.env.PATH,
    HOME: this.folder,
    SANDPEN_HOME: this.home,
  };
  url = '';
  key = '';
  client: Sandpen;
  #server: ReturnType<typeof launch> | undefined;
  /** What runs the server, where that is not the checkout's CLI. */
  serverCli: string[] | undefined;

  get pid() {
    return this.#server?.child.pid as number;
  }

  get log() {
    return this.#server?.text('stderr') ?? '';
  }

  /** The folders of the instances that exist, pre-started ones included. */
  get instances() {
    const parent = join(this.home, 'instances');
    return readdirSync(parent).flatMap((own) => readdirSync(join(parent, own)).map((id) => join(parent, own, id)));
  }

  /** Each box that is up has two: PID 1 and the guest. */
  get guestProcesses() {
    // Under gVisor the two are its kernel and its file server, since the host sees none of a box's own.
    const ofGvisor = (pid: string) => /^runsc-(sandbox|gofer)\0/.test(readOrEmpty(`/proc/${pid}/cmdline`));
    if (inject('runtime') === 'runsc') return processesWith(this.folder).filter(ofGvisor);
    return processesWith('guest.cjs').filter((pid) => readOrEmpty(`/proc/${pid}/mountinfo`).includes(this.folder));
  }

  /** As a cluster's, which has one for each server. */
  async statuses() {
    return [await this.client.server.status()];
  }

  /** A second start takes the first one's port. */
  async start(flags: string[] = []) {
    this.serverCli ??= inject('ordinaryUser') && isRoot ? asOrdinaryUser(this.folder, this.home, CHECKOUT) : CLI;
    if (this.serverCli === CLI && inject('hostImages')) linkHostImage(inject('hostImages'), this.home);
    this.env.SANDPEN_RUNTIME ??= inject('runtime');
    if (inject('postgres')) this.env.SANDPEN_DATABASE_URL ??= await createDatabase(inject('postgres'));
    if (inject('s3')) Object.assign(this.env, S3_ENV).SANDPEN_STORAGE_URL ??= newStorageUrl(inject('s3'));
    const port = this.url ? new URL(this.url).port : '0';
    const defaults = Object.entries({ '--port': port, '--pool-size': '1' }).filter(([name]) => !flags.includes(name));
    const argv = [...this.serverCli, 'server', 'start', '--json', ...defaults.flat(), ...flags];
    const server = launch(argv, { env: this.env });
    this.#server = server;
    await new Promise((ready, fail) => {
      server.child.stdout.once('data', ready);
      server.done.then(({ stderr }) => fail(new Error(stderr)));
    });
    this.url = JSON.parse(server.text('stdout')).url;
    this.key = readFileSync(join(this.home, 'owner.key'), 'utf8').trim();
    this.client = this.clientWith(this.key);
    return this;
  }

  runAsOrdinaryUser() {
    if (isRoot) this.serverCli = asOrdinaryUser(this.folder, this.home, CHECKOUT);
  }

  restore(backup: Uint8Array) {
    this.serverCli ??= CLI;
    return launch([...this.serverCli, 'server', 'restore', '-'], { env: this.env, input: backup }).done;
  }

  async kill(signal: NodeJS.Signals = 'SIGKILL') {
    this.#server?.child.kill(signal);
    return this.#server?.done;
  }

  clientWith(apiKey: string) {
    return new Sandpen({ url: this.url, apiKey });
  }

  spawn(args: string[], options: LaunchOptions = {}) {
    return launch([...CLI, ...args], { cwd: this.folder, ...options, env: { ...this.env, ...options.env } });
  }

  cli(args: string[], options?: LaunchOptions) {
    return this.spawn(args, options).done;
  }

  /** For a command that must succeed. */
  async json(args: string[], options: LaunchOptions = {}) {
    return JSON.parse(
      await succeed([...CLI, '--json', ...args], {
        cwd: options.cwd ?? this.folder,
        env: { ...this.env, ...options.env },
      }),
    );
  }

  /** Plain HTTP, with no help from the SDK. */
  async http(
    method: string,
    path: string,
    { body, key = this.key, headers = {} }: { body?: unknown; key?: string; headers?: object } = {},
  ) {
    const response = await fetch(`${this.url}${path}`, {
      method,
      headers: { ...(key && { authorization: `Bearer ${key}` }), ...headers },
      body: typeof body === 'object' && !(body instanceof Uint8Array) ? JSON.stringify(body) : (body as string),
    });
    const text = await response.text();
    const isJson = response.headers.get('content-type')?.startsWith('application/json');
    return { status: response.status, headers: response.headers, text, body: isJson ? JSON.parse(text) : undefined };
  }

  /** A box that is deleted when the test ends. */
  async box(options = {}) {
    const box = await this.client.boxes.create(options);
    onTestFinished(() => box[Symbol.asyncDispose]());
    return box;
  }

  /** Deletes every box, and fails if the server logged an error or leaves anything behind. */
  async remove() {
    if (this.#server && this.#hasEnded) {
      await this.#server.done;
      await this.start();
    }
    const { log } = this;
    if (existsSync(join(this.home, 'owner.key'))) {
      await this.#deleteBoxesAndStop();
      await this.#server?.done;
      expect(this.instances).toEqual([]);
    }
    await removeTree(this.folder);
    expect(log.split('\n').filter((line) => line.includes('"level":"error"'))).toEqual([]);
  }

  /** `server stop` returns once the process is a zombie, which may be before Node has heard of it. */
  get #hasEnded() {
    const { exitCode, signalCode } = this.#server.child;
    return exitCode !== null || signalCode !== null || startOf(this.pid) === undefined;
  }

  async #deleteBoxesAndStop() {
    const startEmbedded = async () => void (await this.json(['--profile', 'local', 'org', 'list']));
    const clientWith = (apiKey?: string, reconnect_timeout?: number) =>
      new Sandpen({
        connection: chooseConnection({ profile: 'local', apiKey }, startEmbedded, this.env),
        reconnect_timeout,
      });
    const owner = clientWith();
    for (const org of (await owner.orgs.list({ limit: 1000 })).items) {
      const { boxes } = clientWith((await owner.keys.create({ org: org.id, scopes: ['admin'] })).key);
      const { items } = await boxes.list({ limit: 1000 });
      const remove = async (id: string) => (await boxes.get(id)).delete();
      // The server deletes a run's box just after the run has ended, which may be now.
      for (const { id } of items) await remove(id).catch(ignore('not_found'));
    }
    await stopAndWait(clientWith(undefined, 0), true);
  }
}

function skipSecondRun() {
  beforeEach(({ skip }) =>
    skip(inject('ordinaryUser') === true && !isRoot, 'the first run was by an ordinary user too'),
  );
}

/** One server for all the tests of a file. */
export function useServer(flags: string[] = [], env = {}) {
  const installation = new Installation();
  Object.assign(installation.env, env);
  skipSecondRun();
  // The folder is made here, since no hook runs, and nothing would remove it, if all the file's tests are left out.
  beforeAll(async () => {
    mkdirSync(installation.folder, { mode: 0o700 });
    await installation.start(flags);
  });
  afterAll(() => installation.remove());
  return installation;
}

/** An installation for this test alone. No server runs on it yet. */
export function freshInstallation() {
  const installation = new Installation();
  mkdirSync(installation.folder, { mode: 0o700 });
  onTestFinished(() => installation.remove());
  return installation;
}

export async function collect<Item>(items: AsyncIterable<Item>) {
  const all: Item[] = [];
  for await (const item of items) all.push(item);
  return all;
}

export async function textOf(command, options = {}) {
  return (await collect<{ text: string }>(command.text(options))).map(({ text }) => text).join('');
}

export const lines = (count: number) => Array.from({ length: count }, (_, index) => `${index + 1}\n`).join('');
