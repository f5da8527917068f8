import type { DatabaseConnection, Dialect } from 'kysely';
import type { Database } from './schema.js';

const pending = new WeakMap<DatabaseConnection, (() => void)[]>();

/** Calls `callback` once the transaction has ended, or at once outside one. It is called after a rollback too. */
export async function afterTransaction(db: Database, callback: () => void): Promise<void> {
  if (!db.isTransaction) return callback();
  await db.getExecutor().provideConnection(async (connection) => {
    pending.set(connection, [...(pending.get(connection) ?? []), callback]);
  });
}

/** Kysely has no hook for the end of a transaction, but it gives the connection back to the driver then. */
export function withTransactionHooks(dialect: Dialect): Dialect {
  const driver = dialect.createDriver();
  const release = driver.releaseConnection.bind(driver);
  driver.releaseConnection = async (connection) => {
    const callbacks = pending.get(connection) ?? [];
    pending.delete(connection);
    await release(connection);
    for (const callback of callbacks) callback();
  };
  return Object.assign(dialect, { createDriver: () => driver });
}
