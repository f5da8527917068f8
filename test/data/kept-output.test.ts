import { sql } from 'kysely';
import { expect, onTestFinished, test } from 'vitest';
import { MiB } from '../../src/api/limits.js';
import { openDatabase } from '../../src/server/platform/database/database.js';
import { lines, textOf, useServer } from '../support/server.js';
import { skillsOn } from '../support/skills.js';

const server = useServer(['--pool-size', '0', '--max-kept-output', '1M']);
const written = lines(45_000);

async function keptBytes(): Promise<number> {
  const url = server.env.SANDPEN_DATABASE_URL;
  const db = await openDatabase(url ? { url } : { file: `${server.home}/store/sandpen.db` }, () => {});
  const { rows } = await sql<{ bytes: number }>`select coalesce((select sum(length(frames)) from exec_tails), 0)
    + coalesce((select sum(length(tail)) from run_logs), 0) as bytes`
    .execute(db)
    .finally(() => db.destroy());
  return rows[0].bytes;
}

test("an org's oldest output goes first and reads as a gap, and another org's stays", async () => {
  const org = await server.json(['org', 'create', 'other']);
  const { key } = await server.json(['key', 'create', '--org', org.id, '--scope', 'admin']);
  const theirs = await server.clientWith(key).boxes.create();
  onTestFinished(() => theirs.delete());
  const spared = await theirs.exec('echo theirs');
  await skillsOn(server).add('noisy', { entry: 'sh -c "echo logged >&2"' });
  const run = await skillsOn(server).run('noisy');
  expect(await server.cli(['sandbox', 'logs', run.id])).toMatchObject({ code: 0, stdout: 'logged\n' });

  const box = await server.box();
  const ids: string[] = [];
  for (let count = 0; count < 12; count++) ids.push((await box.exec(['seq', '45000'])).id);
  await Promise.all([box.stop(), theirs.stop()]);
  await expect.poll(keptBytes).toBeLessThanOrEqual(MiB);

  expect(await textOf(theirs.command(spared.id))).toBe('theirs\n');
  for (const id of ids.slice(-3)) expect(await textOf(box.command(id))).toBe(written);
  await expect(textOf(box.command(ids[0]))).rejects.toMatchObject({ code: 'output_lost' });
  expect(await server.cli(['box', 'logs', box.id, ids[0]])).toMatchObject({ code: 125, stdout: '' });
  expect(await server.client.sandbox.logs(run.id)).toMatchObject({ text: '', dropped: 7 });
  expect(await server.cli(['sandbox', 'logs', run.id])).toMatchObject({ code: 125, stdout: '' });
  expect((await server.cli(['sandbox', 'logs', run.id, '--allow-gaps'])).code).toBe(0);
});

test('commands that have just ended are read whole, though together they are over the bound', async () => {
  const box = await server.box();
  const results = await Promise.all(Array.from({ length: 50 }, () => box.exec(['seq', '45000'])));
  expect(results.filter(({ stdout, truncated }) => truncated || stdout !== written)).toEqual([]);

  const commands = await Promise.all(Array.from({ length: 15 }, () => box.spawn(['seq', '45000'])));
  await Promise.all(commands.map((command) => command.wait()));
  for (const command of commands) expect((await textOf(command)) === written).toBe(true);
});
