import { expect, inject, onTestFinished, test } from 'vitest';
import { openDatabase } from '../../src/server/platform/database/database.js';
import { publish, reindexRecordedLayers } from '../../src/server/resources/environments/index.js';
import { saveImage, unrecordedLayers } from '../../src/server/resources/images/rows.js';
import { createDatabase } from '../support/postgres.js';

const notifier = { notify: async () => {} };

test.each(['SQLite', 'PostgreSQL'])('on %s, the index names the layers of the rows that exist', async (kind) => {
  const location = kind === 'SQLite' ? { file: ':memory:' } : { url: await createDatabase(inject('postgres')) };
  const db = await openDatabase(location, () => {});
  onTestFinished(() => db.destroy());
  await db.insertInto('orgs').values({ id: 'org', name: 'org', created_at: 0 }).execute();
  const all = ['base', 'one', 'two', 'three', 'snapshot'];
  const unused = () => unrecordedLayers(db, all);
  function pull(top: string) {
    const layers = JSON.stringify(['base', top, top].map((id) => ({ id, size: 1 })));
    const image = { id: top, name: 'app', reference: 'app', source: 'registry', digest: top, layers, variables: '{}' };
    return saveImage({ db, clock: Date, audit: async () => {}, notifier }, { org_id: 'org' }, image, {});
  }

  // Each takes the place of the last, and only the winner's layers stay.
  await Promise.all(['one', 'two', 'three'].map(pull));
  const { id: winner } = await db.selectFrom('images').select('id').executeTakeFirstOrThrow();
  const losers = ['one', 'two', 'three'].filter((id) => id !== winner);
  expect(await unused()).toEqual([...losers, 'snapshot']);

  const template = JSON.stringify({ imageLayers: ['base'], snapshots: ['snapshot'] });
  await publish(db, notifier, { id: 'environment', org_id: 'org', name: 'app', box_id: null, template, created_at: 0 });
  expect(await unused()).toEqual(losers);
  await db.deleteFrom('recorded_layers').execute();
  await reindexRecordedLayers(db);
  expect(await unused()).toEqual(losers);

  await db.deleteFrom('images').execute();
  expect(await unused()).toEqual(['one', 'two', 'three']);
  await db.deleteFrom('environments').execute();
  expect(await unused()).toEqual(all);
});
