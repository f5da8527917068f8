import { type Migration, Migrator } from 'kysely';
import { messageOf, SandpenError } from '../../contract/errors.js';
import { up as core } from './migrations/0001-core.js';
import type { Database } from './schema.js';

/** Applied in the order of their names. One that has been released never changes. */
const MIGRATIONS: Record<string, Migration> = { '0001-core': { up: core } };

export async function migrate(db: Database): Promise<void> {
  const { error } = await new Migrator({ db, provider: { getMigrations: async () => MIGRATIONS } }).migrateToLatest();
  if (!error) return;
  if (!messageOf(error).includes('previously executed migration')) throw error;
  throw new SandpenError('setup_failed', 'The data was written by a newer Sandpen.', 'Upgrade this installation.');
}
