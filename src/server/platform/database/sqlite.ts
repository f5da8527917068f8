import { type Dialect, type SqliteDatabase, SqliteDialect, type SqliteStatement } from 'kysely';
import Libsql from 'libsql';
import { withTransactionHooks } from './after-commit.js';

const CACHED_STATEMENTS = 500;
export const BUSY_TIMEOUT_MS = 5000;

/** libsql aborts the whole process on a value that it cannot bind, such as a boolean. */
function bindable(value: unknown): unknown {
  if (typeof value === 'boolean') return Number(value);
  if (value === null || typeof value === 'string' || typeof value === 'number') return value;
  if (value instanceof Uint8Array) return Buffer.from(value.buffer, value.byteOffset, value.length);
  throw new TypeError(`Cannot store a value of type ${typeof value}.`);
}

function withBuffers(row: unknown): unknown {
  const columns = row as Record<string, unknown>;
  for (const [name, value] of Object.entries(columns))
    if (value instanceof ArrayBuffer) columns[name] = Buffer.from(value);
  return row;
}

function adapt(connection: Libsql.Database): SqliteDatabase {
  const statements = new Map<string, SqliteStatement>();

  function compile(sql: string): SqliteStatement {
    const statement = connection.prepare(sql);
    const all = (values: readonly unknown[]) => statement.all(values.map(bindable)).map(withBuffers);
    return {
      reader: statement.reader,
      all,
      iterate: (values) => all(values).values(),
      run: (values) => statement.run(values.map(bindable)),
    };
  }

  return {
    prepare(sql) {
      if (statements.size >= CACHED_STATEMENTS) statements.clear();
      const statement = statements.get(sql) ?? compile(sql);
      statements.set(sql, statement);
      return statement;
    },
    // SQLite rolls back by itself on a full disk. Unless Kysely knows, its own rollback fails and hides the cause.
    get inTransaction() {
      return connection.inTransaction;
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
