import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { readTerminal } from '../../src/server/features/agents/terminals/rows.js';
import { openDatabase } from '../../src/server/platform/database/database.js';
import { useServer } from '../support/server.js';
import { dispatchOn } from '../support/terminals.js';

const server = useServer();
const { workspace, terminal } = dispatchOn(server);

async function openStore() {
  const db = await openDatabase({ file: join(server.home, 'store/sandpen.db') }, () => {});
  onTestFinished(() => db.destroy());
  return db;
}

test("a server that has lost a terminal's lease stores nothing of it, until it has the lease again", async () => {
  const { name, path, read } = await workspace();
  const { id } = await server.client.terminals.create({ type: 'bash', dir: name });
  const db = await openStore();
  const row = db.updateTable('terminals').where('id', '=', id);
  await server.client.terminals.send(id, { text: 'until [ -e go ]; do sleep 0.02; done; echo ended >mark; (exit 3)' });

  await row.set({ lease_owner: 'another', lease_until: Date.now() + 600_000 }).execute();
  const before = await readTerminal(db, id);
  const other = await terminal(path);
  // By the time that a later command has been heard of, so has the first one's end.
  await other.run('touch go; until [ -e mark ]; do sleep 0.02; done; sleep 0.3');
  expect(read('mark')).toBe('ended\n');
  expect(await readTerminal(db, id)).toEqual(before);

  await row.set({ lease_until: 0 }).execute();
  await expect.poll(() => server.client.terminals.get(id)).toMatchObject({ status: 'error', exit_code: 3 });
});

test("a workspace's variables are not stored in clear", async () => {
  const { path } = await workspace({ env: { TOKEN: 'plain-to-see' } });
  const db = await openStore();
  expect(JSON.stringify(await db.selectFrom('workspaces').selectAll().execute())).not.toContain('plain-to-see');
  expect((await (await terminal(path)).run('echo "[$TOKEN]"')).output).toContain('[plain-to-see]');
});
