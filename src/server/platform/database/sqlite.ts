import { type Dialect, type SqliteDatabase, SqliteDialect, type SqliteStatement } from 'kysely';
import Libsql from 'libsql';
import { withTransactionHooks } from './after-commit.js';

const CACHED_STATEMENTS = 500;
const CHANGES_SCHEMA = /^\s*(alter|drop)\b/i;
export const BUSY_TIMEOUT_MS = 5000;

/** libsql aborts the whole process on a value that it cannot bind, such as a boolean. */
function bindable(value: unknown): unknown {
  if (typeof value === 'boolean') return Number(value);
  if (value === null || typeof value === 'string' || typeof value === 'number') return value;
  if (value instanceof Uint8Array) return Buffer.from(value.buffer, value.byteOffset, value.length);
  throw new TypeError(`Cannot store a value of type ${typeof value}.`);
}

/** Rows come as arrays, since libsql is slow to name their columns. */
function rowOf(names: string[], values: unknown[]): Record<string, unknown> {
  const row: Record<string, unknown> = {};
  names.forEach((name, index) => {
    const value = values[index];
    row[name] = value instanceof ArrayBuffer ? Buffer.from(value) : value;
  });
  return row;
}

function adapt(connection: Libsql.Database): SqliteDatabase {
  const statements = new Map<string, SqliteStatement>();

  function compile(sql: string): SqliteStatement {
    const statement = connection.prepare(sql);
    const { reader } = statement;
    const names = reader
      ? statement
          .raw()
          .columns()
          .map(({ name }) => name)
      : [];
    const all = (values: readonly unknown[]) =>
      statement.all(values.map(bindable)).map((row) => rowOf(names, row as unknown[]));
    return {
      reader,
      all,
      iterate: (values) => all(values).values(),
      run: (values) => statement.run(values.map(bindable)),
    };
  }

  return {
    prepare(sql) {
      const known = statements.get(sql);
      if (known) return known;
      // A statement's columns are read once, so none may outlive a change of the schema.
      if (statements.size >= CACHED_STATEMENTS || CHANGES_SCHEMA.test(sql)) statements.clear();
      const statement = compile(sql);
      statements.set(sql, statement);
      return statement;
    },
    // SQLite rolls back by itself on a full disk. Unless Kysely knows, its own rollback fails and hides the cause.
    get inTransaction() {
      // libsql aborts the process if a closed connection is asked.
      return connection.open && connection.inTransaction;
    },
    close: () => connection.close(),
  };
}

export function sqliteDialect(path: string): Dialect {
  const connection = new Libsql(path);
  // A commit is with the kernel when it returns, so it survives a SIGKILL. `makeDurable` is for power cuts.
  connection.exec('pragma journal_mode = wal; pragma synchronous = normal; pragma foreign_keys = on');
  connection.exec(`pragma busy_timeout = ${BUSY_TIMEOUT_MS}; pragma secure_delete = on`);
  return withTransactionHooks(new SqliteDialect({ database: adapt(connection) }));
}
