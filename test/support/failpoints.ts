import type { CompiledQuery } from 'kysely';

/**
 * Every query, driver call and guest request is a failpoint, named for what it does and for its turn:
 * `driver.start #1`, or `db.update boxes #2`. With ` after`, the step takes effect and its answer is lost.
 */
export class Failpoints {
  /** The steps since the last `reset`. */
  passed: string[] = [];
  #counts = new Map<string, number>();
  #armed = new Map<string, () => unknown>();

  reset() {
    this.passed = [];
    this.#counts.clear();
    this.#armed.clear();
  }

  /** By default the step fails. An `action` that waits stalls it instead. */
  arm(name: string, action = (): unknown => Promise.reject(new Error(`Failpoint ${name}`))) {
    this.#armed.set(name, action);
  }

  get allFired() {
    return this.#armed.size === 0;
  }

  step = async <Result>(kind: string, work: () => Promise<Result>) => {
    this.#counts.set(kind, (this.#counts.get(kind) ?? 0) + 1);
    const name = `${kind} #${this.#counts.get(kind)}`;
    this.passed.push(name);
    await this.#fire(name);
    const result = await work();
    await this.#fire(`${name} after`);
    return result;
  };

  async #fire(name: string) {
    const action = this.#armed.get(name);
    this.#armed.delete(name);
    await action?.();
  }

  /** Makes a step of each query and each commit on a Kysely dialect. */
  around(dialect) {
    const driver = dialect.createDriver();
    const wrapped = new WeakSet();
    const acquire = driver.acquireConnection.bind(driver);
    driver.acquireConnection = async () => {
      const connection = await acquire();
      if (wrapped.has(connection)) return connection;
      wrapped.add(connection);
      const execute = connection.executeQuery.bind(connection);
      connection.executeQuery = (query: CompiledQuery) => {
        const verb = /^(select|insert|update|delete|commit)\b/.exec(query.sql)?.[1];
        const table = /(?:from|into|^update) "(\w+)"/.exec(query.sql)?.[1] ?? '';
        return verb ? this.step(`db.${verb} ${table}`.trim(), () => execute(query)) : execute(query);
      };
      return connection;
    };
    return {
      createDriver: () => driver,
      ...bound(dialect, 'createAdapter', 'createIntrospector', 'createQueryCompiler'),
    };
  }
}

function bound(object, ...names: string[]) {
  return Object.fromEntries(names.map((name) => [name, object[name].bind(object)]));
}
