import type { Command } from 'commander';
import { findHome, type Home } from '../api/home.js';
import { Sandpen } from '../sdk/client.js';
import { type Connection, chooseConnection, type Starter } from '../sdk/connection.js';
import { startEmbedded } from '../sdk/embedded.js';
import { Profiles } from '../sdk/profiles.js';
import { note } from './print.js';
import { requireSetUp } from './setup.js';

async function setUpAndStart(home: Home): Promise<void> {
  await requireSetUp(home);
  if (process.stderr.isTTY) note('Starting the server in the background. `sandpen server stop` ends it.');
  await startEmbedded(home);
}

/** What every command is given: the global flags, and what follows from them. */
export class Context {
  readonly home: Home = findHome(process.env);
  readonly profiles: Profiles = new Profiles(this.home);
  readonly #program: Command;
  #connection: Connection | undefined;
  #client: Sandpen | undefined;

  constructor(program: Command) {
    this.#program = program;
  }

  get json(): boolean {
    return this.#program.opts().json === true;
  }

  /** The profile that the command line names, if it does. */
  get profile(): string | undefined {
    return this.#program.opts().profile;
  }

  get connection(): Connection {
    this.#connection ??= this.connect(setUpAndStart);
    return this.#connection;
  }

  get client(): Sandpen {
    this.#client ??= new Sandpen({ connection: this.connection });
    return this.#client;
  }

  connect(start: Starter): Connection {
    return chooseConnection({ profile: this.profile }, start);
  }

  /** Prints the API's object with --json, and otherwise what `forPeople` makes of it. */
  print<Value>(value: Value, forPeople?: (value: Value) => string | undefined): void {
    const text = this.json ? JSON.stringify(value) : forPeople?.(value);
    if (text) process.stdout.write(`${text}\n`);
  }

  /** Prints the API's object with --json, and otherwise says on stderr what was done. */
  confirm(value: unknown, message: string): void {
    if (this.json) this.print(value);
    else note(message);
  }
}

/** Adds one command, or a group of them, to its parent. */
export type Register = (parent: Command, context: Context) => void;
