import { type Dialect, PostgresDialect } from 'kysely';

export async function postgresDialect(url: string, onError: (error: Error) => void): Promise<Dialect> {
  const { Pool, TypeOverrides, types: builtIn } = (await import('pg')).default;
  const types = new TypeOverrides();
  // pg gives these as strings, for fear of lost digits. Ours are times and counts, far below 2^53.
  types.setTypeParser(builtIn.builtins.INT8, Number);
  const pool = new Pool({ connectionString: url, types, connectionTimeoutMillis: 10_000 });
  return new PostgresDialect({ pool: pool.on('error', onError) });
}
