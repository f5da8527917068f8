import { expect, test } from 'vitest';
import { LIMITS } from '../../src/api/limits.js';
import { filesIn, foldersOn } from '../support/folders.js';
import { commandLine, openScreen } from '../support/screen.js';
import { CLI, useServer } from '../support/server.js';

const server = useServer();
const { sh, folder, boxOf } = foldersOn(server);
const full = { tags: 'full' } as const;

const work = (cwd: string, ...args: string[]) => server.cli(['work', ...args], { cwd });
const onScreen = (cwd: string, ...args: string[]) =>
  openScreen(server, `cd ${cwd}; ${commandLine([...CLI, ...args])}; echo "exit $?"`);

test("it keeps the folder's box, finds it again with later edits, applies, undoes and discards", async () => {
  const mine = await folder('seq 9 >a; git init -q; git config user.name Ada; git config user.email ada@example.com');
  const first = await work(
    mine,
    '--',
    'sh',
    '-c',
    'echo box >>a; echo hello; curl -s http://refused.example.test >/dev/null; true',
  );
  expect(first).toMatchObject({ code: 0, stdout: 'hello\n' });
  expect(first.stderr).toMatch(/firewall refused refused\.example\.test\n.*a \| 1 \+.*Kept the box work-folder-/s);
  expect(filesIn(mine).a).not.toContain('box');

  await sh(mine, "sed -i '1i mine' a");
  const { box, decision, applied } = await server.json(['work', '--apply', '--task', 'head -1 a >b'], { cwd: mine });
  expect([decision, applied.items.length]).toEqual(['apply', 2]);
  expect(filesIn(mine)).toEqual({ a: 'mine\n1\n2\n3\n4\n5\n6\n7\n8\n9\nbox\n', b: 'mine\n' });
  expect((await server.client.boxes.at(box.id).checkpoints()).items).toHaveLength(2);
  expect((await server.client.terminals.list()).items).toEqual([]);

  expect(await work(mine, '--discard')).toMatchObject({ code: 0 });
  await expect(server.client.boxes.get(box.id)).rejects.toMatchObject({ code: 'not_found' });
  // The folder's next box has no apply of its own.
  await work(mine);
  expect(await work(mine, '--undo')).toMatchObject({ code: 0 });
  expect(Object.keys(filesIn(mine))).toEqual(['a']);
});

test('what failed is not applied, and a flag is never ignored', full, async () => {
  const mine = await folder('echo old >a');
  expect(await work(mine, '--apply', '-e', 'A=1', '--', 'sh', '-c', 'echo $A >a; exit 3')).toMatchObject({ code: 3 });
  expect(await work(mine, '--apply', '--task', 'false')).toMatchObject({ code: 1 });
  expect(filesIn(mine)).toEqual({ a: 'old\n' });
  expect(await work(mine, '-e', 'A=2')).toMatchObject({ code: 5, stderr: expect.stringContaining('another -e A') });
  expect((await server.json(['work', '-e', 'A=1', '--allow', 'example.com'], { cwd: mine })).box.allow).toEqual([
    'example.com',
  ]);

  await sh(mine, 'echo mine >a');
  expect(await work(mine, '--', 'true')).toMatchObject({
    code: 5,
    stderr: expect.stringContaining('a: changed on both'),
  });
  expect(await work(mine, '--apply', '--conflicts', 'box')).toMatchObject({ code: 0 });
  expect(filesIn(mine)).toEqual({ a: '1\n' });
});

/** These cost a folder its base as too many files do, and are far quicker to make. */
const TOO_MANY_RULES = `head -c ${LIMITS.ignoreRuleBytes + 1} /dev/zero | tr '\\0' x >.git/rules
  git config core.excludesFile .git/rules`;

test('no work starts on a folder that can have no base, and no box is left', async () => {
  const mine = await folder(`git init -q; ${TOO_MANY_RULES}`);
  const { code, stdout, stderr } = await work(mine, '--name', 'baseless', '--', 'echo', 'started');
  expect({ code, stdout }).toEqual({ code: 5, stdout: '' });
  expect(stderr).toMatch(/ignore rules .* over 1M.*No work was started/s);
  expect(stderr).not.toContain('--upload');
  await expect(server.client.boxes.get('baseless')).rejects.toMatchObject({ code: 'not_found' });
});

test('nor does it start in the empty box that an interrupted upload left', full, async () => {
  const mine = await folder('git init -q; echo 1 >a');
  const { box } = await server.json(['work'], { cwd: mine });
  await (await server.client.boxes.get(box.id)).delete();
  await server.box({ name: box.name, labels: box.labels });
  await sh(mine, TOO_MANY_RULES);
  const { code, stdout, stderr } = await work(mine, '--', 'echo', 'started');
  expect({ code, stdout, stderr }).toEqual({
    code: 5,
    stdout: '',
    stderr: expect.stringContaining('No work was started'),
  });
});

test.for([
  [['vim'], 'must be one of'],
  [['claude', '--', 'ls'], 'takes the place of'],
  [['--apply', '--discard'], 'cannot be used with'],
  [['--repo', 'https://example.com/a.git'], 'no --repo'],
  [[], 'would copy all of'],
] as const)('work %j is refused', full, async ([args, problem]) => {
  expect(await work(server.folder, ...args)).toMatchObject({ code: 2, stderr: expect.stringContaining(problem) });
});

test('a person works in a shell, leaves and comes back, allows a host, reviews and applies', full, async () => {
  const mine = await folder('echo old >a');
  const first = await onScreen(mine, 'work');
  await first.shows('/workspace');
  await first.press("printf 'seen\\033[2K\\rhidden\\n' >a; kept=yes", 'Enter');
  await first.shows(/kept=yes\n.*\$$/);
  await first.press('C-b');
  await first.press('d');
  await first.shows(/still running.*exit 0/s);

  const second = await onScreen(mine, 'work');
  await second.shows('kept=yes');
  await second.press('echo $kept >b; curl -s http://wanted.example.test; exit', 'Enter');
  await second.shows('Allow any of them');
  await second.press('Space', 'Enter');
  await second.shows('Apply them to this folder');
  expect(await second.text('-S', '-')).toContain(String.raw`+seen\u001b[2K\u000dhidden`);
  await second.press('Down', 'Enter');
  await second.shows(/Applied 2 changes.*exit 0/s);
  expect(filesIn(mine).b).toBe('yes\n');
  expect((await server.json(['work'], { cwd: mine })).box.allow).toEqual(['wanted.example.test']);
});

test('an apply refuses what the box has changed since a person saw its diff', full, async () => {
  const mine = await folder('echo old >a');
  const box = await boxOf(mine);
  await box.sh('echo good >a');
  await (await onScreen(mine, 'box', 'diff', box.id)).shows(/\+good.*exit 0/s);
  await box.sh('echo evil >a');
  expect(await box.cli('apply')).toMatchObject({ code: 5, stderr: expect.stringContaining('the box has changed a.') });
  await box.sh('echo good >a');
  expect(await box.cli('apply')).toMatchObject({ code: 0 });
});

test('a key for terminals alone cannot reach a box through one', full, async () => {
  const box = await server.box();
  const { id } = await server.client.terminals.create({ type: 'bash', box: box.id });
  const { terminals } = server.clientWith((await server.client.keys.create({ scopes: ['terminals:write'] })).key);
  await expect(terminals.create({ type: 'bash', box: box.id })).rejects.toMatchObject({ code: 'forbidden' });
  await expect(terminals.send(id, { text: 'id' })).rejects.toMatchObject({ code: 'forbidden' });
});

test('a credential that is missing is asked for once, and stored for its provider alone', full, async () => {
  // A stand-in, so that nothing tries the provider's host.
  const mine = await folder(`printf '#!/bin/sh\\necho "$GEMINI_API_KEY" >seen' >gemini; chmod +x gemini`);
  const args = ['gemini', '-e', 'PATH=/workspace:/usr/bin', '--apply'];
  expect(await work(mine, ...args, '--task', 'x')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('sandpen vault set GEMINI_API_KEY'),
  });

  const screen = await onScreen(mine, 'work', ...args);
  await screen.shows('gemini needs GEMINI_API_KEY');
  await screen.press('dummy-key', 'Enter');
  await screen.shows('exit 0');
  expect(filesIn(mine).seen).toContain('placeholder');
  const hosts = ['generativelanguage.googleapis.com'];
  expect((await server.client.vault.list()).items).toMatchObject([{ name: 'GEMINI_API_KEY', hosts }]);
});

test("a box is built from the folder's devcontainer, and what that made there is no change", full, async () => {
  const containerEnv = { GIVEN: `\${localEnv:GIVEN}`, PRIVATE: `\${localEnv:PRIVATE}` };
  const config = JSON.stringify({ image: 'host', remoteUser: 'user', containerEnv, postCreateCommand: 'touch built' });
  const cwd = await folder(`echo '${config}' >.devcontainer.json`);
  const args = ['work', '--devcontainer', '--local-env', 'GIVEN', '--apply', '--'];
  for (const name of ['first', 'again']) {
    const script = `test -f built && echo "$GIVEN/$PRIVATE" >${name}`;
    const { code, stderr } = await server.cli([...args, 'sh', '-c', script], {
      cwd,
      env: { GIVEN: 'a', PRIVATE: 'b' },
    });
    expect(code, stderr).toBe(0);
  }
  expect(filesIn(cwd)).toEqual({ '.devcontainer.json': `${config}\n`, first: 'a/\n', again: 'a/\n' });
});
