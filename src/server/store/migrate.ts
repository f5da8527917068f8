import { type Migration, Migrator, sql } from 'kysely';
import { messageOf, SandpenError } from '../../contract/errors.js';
import { core } from './migrations/0001-core.js';
import { firewall } from './migrations/0002-firewall.js';
import { images } from './migrations/0003-images.js';
import { environments } from './migrations/0004-environments.js';
import { skills } from './migrations/0005-skills.js';
import type { Database } from './schema.js';

/** Plain SQL that both databases read alike. */
function script(text: string): Migration {
  return {
    async up(db) {
      for (const statement of text.split(';')) await sql.raw(statement).execute(db);
    },
  };
}

/** Applied in the order of their names. One that has been released never changes. */
const MIGRATIONS: Record<string, Migration> = {
  '0001-core': script(core),
  '0002-firewall': script(firewall),
  '0003-images': script(images),
  '0004-environments': script(environments),
  '0005-skills': script(skills),
};

export async function migrate(db: Database): Promise<void> {
  const { error } = await new Migrator({ db, provider: { getMigrations: async () => MIGRATIONS } }).migrateToLatest();
  if (!error) return;
  if (!messageOf(error).includes('previously executed migration')) throw error;
  throw new SandpenError('setup_failed', 'The data was written by a newer Sandpen.', 'Upgrade this installation.');
}
