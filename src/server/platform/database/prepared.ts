import {
  type Compilable,
  type CompiledQuery,
  type DialectAdapter,
  NoResultError,
  type QueryNode,
  type QueryResult,
} from 'kysely';
import type { Database } from './schema.js';

/** Stands for a value while a query is being built. */
class Slot<Values> {
  constructor(readonly name: keyof Values) {}
}

export interface Prepared<Values, Row> {
  first(db: Database, values: Values): Promise<Row | undefined>;
  /** For a row that must exist. */
  one(db: Database, values: Values): Promise<Row>;
  /** Returns how many rows it changed. The query must have no `returning`. */
  run(db: Database, values: Values): Promise<number>;
}

/**
 * A query that is built and compiled only once, for the statements of every create and command. Kysely takes longer to
 * build one than SQLite takes to run it. `build` gets stand-ins for the values, so it may only pass them on to the query.
 */
export function prepare<Values extends object, Row>(
  build: (db: Database, values: Values) => Compilable<Row>,
): Prepared<Values, Row> {
  /** By dialect, and then by the names of the values that are defined. */
  const compiled = new WeakMap<DialectAdapter, Map<string, CompiledQuery<Row>>>();

  function compile(db: Database, values: Values): CompiledQuery<Row> {
    const { adapter } = db.getExecutor();
    const known = compiled.get(adapter) ?? new Map<string, CompiledQuery<Row>>();
    const names = (Object.keys(values) as (keyof Values)[]).filter((name) => values[name] !== undefined);
    const key = names.join();
    let query = known.get(key);
    if (!query) {
      query = build(db, Object.fromEntries(names.map((name) => [name, new Slot(name)])) as Values).compile();
      compiled.set(adapter, known.set(key, query));
    }
    return query;
  }

  function execute(db: Database, values: Values): Promise<QueryResult<Row>> {
    const query = compile(db, values);
    const parameters = query.parameters.map((each) =>
      each instanceof Slot ? values[each.name as keyof Values] : each,
    );
    return db.executeQuery({ ...query, parameters });
  }

  return {
    first: async (db, values) => (await execute(db, values)).rows[0],
    async one(db, values) {
      const [row] = (await execute(db, values)).rows;
      if (!row) throw new NoResultError(compile(db, values).query as QueryNode);
      return row;
    },
    run: async (db, values) => Number((await execute(db, values)).numAffectedRows),
  };
}
