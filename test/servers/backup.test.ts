/** @module-tag full */
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, inject, test } from 'vitest';
import { addBelongings, expectBelongings } from '../support/belongings.js';
import { createDatabase } from '../support/postgres.js';
import { replicas } from '../support/replicas.js';
import { newStorageUrl, S3_ENV } from '../support/s3.js';
import { freshInstallation } from '../support/server.js';

const backUp = async (server) => (await server.cli(['server', 'backup', '-'])).bytes;

test('a backup goes from PostgreSQL, S3 and a keys folder to a data folder alone, and back', async () => {
  const [original] = await replicas(1);
  const [alone, spread] = [freshInstallation(), freshInstallation()];
  const { SANDPEN_DATABASE_URL, SANDPEN_STORAGE_URL } = original.env;
  await original.start(['--pool-size', '0']);
  await original.json(['server', 'config', 'set', 'database-url', SANDPEN_DATABASE_URL]);
  const belongings = await addBelongings(original);

  Object.assign(alone.env, { SANDPEN_DATABASE_URL: '', SANDPEN_STORAGE_URL: '' });
  expect(await alone.restore(await backUp(original))).toMatchObject({ code: 0 });
  expect(await alone.json(['server', 'config', 'get', 'database-url'])).toMatchObject({ value: null });
  const backup = await backUp(await alone.start(['--pool-size', '0']));

  Object.assign(spread.env, S3_ENV, { SANDPEN_DATABASE_URL, SANDPEN_STORAGE_URL });
  expect((await spread.restore(backup)).stderr).toContain('The database is not empty');
  spread.env.SANDPEN_DATABASE_URL = await createDatabase(inject('postgres'));
  expect((await spread.restore(backup)).stderr).toContain('The storage is not empty');
  spread.env.SANDPEN_STORAGE_URL = newStorageUrl(inject('s3'));
  expect(await spread.restore(backup)).toMatchObject({ code: 0 });
  expect(existsSync(join(spread.home, 'store/sandpen.db'))).toBe(false);
  await expectBelongings(await spread.start(['--pool-size', '0']), belongings);
  expect((await original.client.storage.list()).items).toHaveLength(2);
}, 240_000);
