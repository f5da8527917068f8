import { existsSync, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, inject, test } from 'vitest';
import { planEntry, tarEntry } from '../../src/protocol/tree/contents.js';
import { send } from '../../src/sdk/http.js';
import { sha256 } from '../../src/server/platform/util/ids.js';
import { filesIn, foldersOn } from '../support/folders.js';
import { buildImage, busyboxLayer, hasBusybox, ociArchive } from '../support/images.js';
import { createDatabase } from '../support/postgres.js';
import { freshInstallation, useServer } from '../support/server.js';
import { gitOverHttp, useInternet } from '../support/upstream.js';

const internet = useInternet();
const server = useServer(internet.flags, internet.env);
const { sh, folder, boxOf, withHelpers, gitApply } = foldersOn(server);
const full = { tags: 'full' } as const;

const REPO = 'git init -qb main; git add -A; git commit -qm first';
const numbers = (text = '') => `${text}${Array.from({ length: 20 }, (_, index) => `${index + 1}\n`).join('')}`;

test('every kind of change is in the patch, is applied over later edits, and is undone', async () => {
  const start = `seq 20 >edited; seq 30 50 >renamed; echo a >gone; echo a >script; printf '\\0old' >binary; ln -s gone link
    echo a >becomes-folder; mkdir becomes-link; echo a >becomes-link/a; echo a >private; chmod 600 private
    echo build >.gitignore; ${REPO}`;
  const mine = await folder(start);
  const box = await boxOf(mine, '--name', 'kinds');
  await box.sh(`echo box >>edited; mv renamed 'new "name" é'; rm gone; chmod +x script; printf '\\0new' >binary
    ln -sf edited link; rm -r becomes-*; mkdir becomes-folder build; echo b >becomes-folder/b; ln -s /etc becomes-link
    echo b >private; : >empty; echo ignored >build/out; echo 'echo hi' >.envrc`);
  const { 'build/out': _, ...theirs } = await box.tree();

  const diff = await box.cli('diff');
  const copy = await folder(start);
  await gitApply(copy, diff.bytes);
  expect(filesIn(copy)).toEqual(theirs);
  expect(diff.stderr).toContain('.envrc: a shell');
  expect((await box.cli('diff', '--stat')).stdout).toMatch(/edited +\| +1 \+/);
  expect((await server.json(['box', 'diff', 'kinds'])).items).toContainEqual(
    expect.objectContaining({ path: 'gone', change: 'deleted' }),
  );

  await sh(mine, "sed -i '1i mine' edited renamed; echo staged >staged; git add staged");
  const before = filesIn(mine);
  expect(await box.cli('apply')).toMatchObject({ code: 0 });
  const name = 'new "name" é';
  expect(filesIn(mine)).toEqual({
    ...theirs,
    staged: 'staged\n',
    edited: `mine\n${theirs.edited}`,
    [name]: `mine\n${theirs[name]}`,
  });
  expect(statSync(join(mine, 'private')).mode & 0o777).toBe(0o600);
  expect(await sh(mine, 'git diff --cached --name-only')).toBe('staged\n');
  expect(await box.changed()).toEqual([]);

  await sh(mine, "sed -i '1i later' edited");
  expect(await box.cli('apply', '--undo')).toMatchObject({ code: 0 });
  expect(filesIn(mine)).toEqual({ ...before, edited: `later\n${before.edited}` });
  expect((await box.cli('diff')).stdout).toBe(diff.stdout);
});

test('a conflict writes nothing, and other paths can still be applied', async () => {
  const mine = await folder('echo old | tee a b c >/dev/null');
  const box = await boxOf(mine);
  await box.sh('echo box | tee a b c');
  await sh(mine, 'echo mine >a; rm b');
  for (const verb of ['apply', 'sync'])
    expect(await box.cli(verb)).toMatchObject({
      code: 5,
      stderr: expect.stringMatching(/a: changed on both.*\n.*b: deleted in the folder/),
    });
  expect(filesIn(mine)).toEqual({ a: 'mine\n', c: 'old\n' });

  expect(await box.cli('apply', 'c', 'typo')).toMatchObject({ code: 4 });
  await box.cli('apply', 'c');
  await box.cli('apply', 'a', '--conflicts', 'markers');
  await box.cli('apply', '--conflicts', 'folder');
  expect(filesIn(mine)).toEqual({ a: '<<<<<<< folder\nmine\n=======\nbox\n>>>>>>> box\n', c: 'box\n' });
  expect(await box.changed()).toEqual([]);
});

test("the box cannot write over what stayed here, into .git, or through the user's link", async () => {
  const outside = await folder('echo canary >file');
  const mine =
    await folder(`printf '.env\\nbuild/\\n*.local\\n' >.gitignore; echo SECRET >.env; mkdir build docs; echo mine >build/out
    echo mine >notes.txt; echo old >docs/file; ${REPO}`);
  const box = await boxOf(mine, '--exclude', 'notes.txt');
  await sh(mine, `echo mine >later.local; echo SECRET >.env.local; rm -r docs; ln -s ${outside} docs`);
  const git = await sh(mine, 'cat .git/config; ls .git/hooks');
  await box.sh(`: >.gitignore; mkdir .GIT 'git~1'; git config core.fsmonitor 'touch /tmp/ran'
    echo box | tee .env build/out build/new notes.txt later.local .GIT/config git~1/config .git/hooks/pre-commit docs/new`);
  expect(await box.changed()).toEqual(['modified .gitignore', 'added docs/new', 'added later.local']);
  await box.sh('test ! -e /tmp/ran');

  const before = filesIn(mine);
  expect(await box.cli('apply', '--conflicts', 'box')).toMatchObject({
    code: 5,
    stderr: expect.stringContaining('docs is not a folder'),
  });
  await box.sh('rm docs/new');
  const { code, stderr } = await box.cli('apply', '--conflicts', 'box');
  expect(code).toBe(0);
  for (const path of ['.env', 'build', 'notes.txt', 'later.local', '.GIT/config'])
    expect(stderr).toContain(`  ${path}: `);
  expect(filesIn(mine)).toEqual({ ...before, '.gitignore': '' });
  expect(filesIn(outside)).toEqual({ file: 'canary\n' });
  expect(await sh(mine, 'cat .git/config; ls .git/hooks')).toBe(git);

  // With the box's .gitignore applied, git no longer ignores the credential files.
  await box.cli('sync', '--conflicts', 'folder');
  expect(await box.sh('cat .env*')).toBe('box\n');
});

test("commits arrive as a branch, and a sync moves the box on to the user's", async () => {
  const mine = await folder(
    `seq 20 >a; ${REPO}; printf '#!/bin/sh\\ntouch ran' >.git/hooks/reference-transaction; chmod +x .git/hooks/*`,
  );
  const box = await boxOf(mine, '--name', 'commits');
  await box.sh('rm .git/hooks/*; echo box >>a; git commit -qam second');
  expect((await box.cli('diff')).stderr).toMatch(/1 commit on main.*\n {2}second/);
  await box.cli('apply');
  await box.sh('echo more >>a; git commit -qam third');
  await box.cli('apply');
  await box.cli('apply', '--undo');
  expect(await sh(mine, 'git log --format=%s sandpen/commits/main')).toBe('second\nfirst\n');
  await box.cli('apply');
  expect(await sh(mine, 'git log --format=%s sandpen/commits/main; git status -sb')).toBe(
    'third\nsecond\nfirst\n## main\n M a\n',
  );

  await sh(mine, "rm .git/hooks/*; git checkout -qb next; git commit -qam mine; sed -i '1i unsaved' a");
  expect(await box.cli('sync')).toMatchObject({ code: 0 });
  expect(await box.sh('git log --format=%s; git status -sb; head -1 a')).toBe('mine\nfirst\n## next\n M a\nunsaved\n');
  expect(await box.changes.list()).toMatchObject({ items: [], branches: [] });
});

test('a commit that git finds unsafe stays in the box', full, async () => {
  const mine = await folder(`echo a >a; ${REPO}`);
  const box = await boxOf(mine);
  await box.sh(`tree=$(printf '40000 tree %s\\t.GIT\\n' $(git rev-parse HEAD^{tree}) | git mktree)
    git branch odd $(git commit-tree -m odd $tree); echo b >a`);
  const objects = await sh(mine, 'find .git -type f | sort');
  expect((await box.cli('apply')).stderr).toMatch(/the branch odd: .*hasDotgit/);
  expect(await sh(mine, 'find .git -type f | sort')).toBe(objects);
  expect(filesIn(mine)).toEqual({ a: 'b\n' });
});

test('only the changes that were reviewed are applied', full, async () => {
  const mine = await folder('echo old >a');
  const box = await boxOf(mine);
  await box.sh('echo good >a');
  const { id } = await server.json(['box', 'diff', box.id]);
  await box.sh('echo evil >a');
  expect(await box.cli('apply', '--reviewed', id)).toMatchObject({ code: 5 });
  const patch = await server.http('GET', `/v1/boxes/${box.id}/changes/patch?changes=${id}`);
  expect(patch).toMatchObject({ status: 409, body: { error: { message: 'a has changed since it was looked at.' } } });
  expect(filesIn(mine)).toEqual({ a: 'old\n' });
});

test('the base follows a stop, a fork and a rollback, and is freed with the last box that has it', full, async () => {
  const bases = () =>
    readdirSync(join(server.home, 'store'), { recursive: true, encoding: 'utf8' }).filter((path) =>
      /\/bases\/./.test(path),
    );
  const others = bases();
  const mine = await folder('seq 20 >a');
  const box = await boxOf(mine);
  await box.sh('echo box >>a');
  const { id } = await box.checkpoint();
  for (const round of [1, 2, 3, 4, 5]) {
    await sh(mine, `echo ${round} >b`);
    await box.cli('sync');
  }
  await box.rollback(id);
  await box.stop();
  expect(await box.changed()).toEqual(['modified a']);

  const fork = withHelpers((await box.fork())[0]);
  await box.delete();
  await fork.cli('apply');
  expect(filesIn(mine)).toEqual({ a: `${numbers()}box\n`, b: '5\n' });
  await fork.delete();
  await expect.poll(bases).toEqual(others);
  expect(await fork.cli('apply', '--undo')).toMatchObject({ code: 0 });
  expect(filesIn(mine).a).toBe(numbers());

  await server.cli(['run', '--upload', mine, '--', 'true']);
  expect(bases()).toEqual(others);
});

test('a base survives a backup', full, async () => {
  const mine = await folder('seq 20 >a');
  const original = await freshInstallation().start();
  const { id } = await original.json(['box', 'create', '--upload', mine]);
  await original.client.boxes.at(id).exec('echo box >>a');
  const restored = freshInstallation();
  if (inject('ordinaryUser')) restored.runAsOrdinaryUser();
  if (inject('postgres')) restored.env.SANDPEN_DATABASE_URL = await createDatabase(inject('postgres'));
  expect(await restored.restore((await original.cli(['server', 'backup', '-'])).bytes)).toMatchObject({ code: 0 });
  await restored.start();
  await sh(mine, "sed -i '1i mine' a");
  await restored.json(['box', 'apply', id]);
  expect(filesIn(mine)).toEqual({ a: `${numbers('mine\n')}box\n` });
});

test('an image with no git has a diff, without what is ignored, and a sync', full, async ({ skip }) => {
  skip(!hasBusybox, 'busybox-static is not installed');
  await server.client.images.import(await ociArchive(await buildImage([busyboxLayer()])), { name: 'busybox' });
  const mine = await folder("echo '*.o' >.gitignore; seq 20 >a");
  const box = await boxOf(mine, '--image', 'busybox');
  await box.sh('! command -v git; echo box >>a; : >a.o');
  await sh(mine, "sed -i '1i mine' a");
  await box.cli('sync');
  expect((await box.cli('diff')).stdout).toMatch(/^diff --git a\/a b\/a\n.*\n 20\n\+box\n$/s);
  expect(await box.sh('echo more >>a; cat a')).toBe(`${numbers('mine\n')}box\nmore\n`);
});

test('a cloned repo is applied to a checkout with other line ends, twice', full, async () => {
  const far = await folder(`mkdir work; cd work; seq 20 >a; seq 3 >b; ${REPO}; git clone -q --bare . ../app.git`);
  const { port } = await internet.https(gitOverHttp(far, () => true));
  const box = withHelpers(await server.box({ repo: `https://git.example.test:${port}/app.git` }));
  const mine = await folder(`git clone -q -c core.autocrlf=true ${far}/app.git .; sed -i '1i mine\\r' a`);
  await box.sh('echo one >>a; rm b');
  expect(await box.cli('apply')).toMatchObject({ code: 2, stderr: expect.stringContaining('--to DIR') });
  await box.cli('apply', '--to', mine);
  await box.sh('sed -i s/one/two/ a');
  await box.cli('apply');
  expect(filesIn(mine)).toEqual({ a: `${numbers('mine\n')}two\n`.replaceAll('\n', '\r\n') });
});

test('--to another folder is a copy, and a folder that has moved stays the same folder', full, async () => {
  const [mine, other] = [await folder('echo old >a'), await folder('echo old >a')];
  const box = await boxOf(mine);
  await box.sh('echo new >a');
  await box.cli('apply', '--to', other);
  expect([filesIn(mine), filesIn(other), await box.changed()]).toEqual([
    { a: 'old\n' },
    { a: 'new\n' },
    ['modified a'],
  ]);
  await sh(server.folder, `mv ${mine} ${mine}-moved`);
  expect(await box.cli('apply')).toMatchObject({ code: 4 });
  await box.cli('apply', '--to', `${mine}-moved`);
  expect([filesIn(`${mine}-moved`), await box.changed()]).toEqual([{ a: 'new\n' }, []]);
  expect(existsSync(mine)).toBe(false);
});

test('files that are too large to merge are in the patch, and are replaced whole', full, async () => {
  const start = 'for name in edited gone shrunk moded linked; do seq 1300000 >$name; done; echo small >grown';
  const [mine, copy] = [await folder(start), await folder(start)];
  const box = await boxOf(mine);
  await box.sh(
    'echo box >>edited; rm gone linked; ln -s edited linked; echo small >shrunk; chmod +x moded; cp edited grown; cp edited new',
  );
  const sums = 'sha1sum *; ls -F';
  await gitApply(copy, (await box.cli('diff')).bytes);
  expect(await sh(copy, sums)).toBe(await box.sh(sums));
  await sh(mine, "sed -i '1i mine' edited");
  expect(await box.cli('apply')).toMatchObject({ code: 5, stderr: expect.stringContaining('too large to merge') });
  await box.cli('apply', '--conflicts', 'box');
  expect(await sh(mine, sums)).toBe(await box.sh(sums));
  await box.cli('apply', '--undo');
  expect(await sh(mine, 'head -1 edited; wc -l <gone')).toBe('mine\n1300000\n');
});

test(
  "an environment's own files are no changes, a rename by case is one, and one file can be uploaded",
  full,
  async () => {
    const source = withHelpers(await server.box());
    await source.sh('echo env >tool');
    await source.promote({ name: 'with-files' });
    const mine = await folder(`echo a >Readme; echo b >b; ${REPO}; git config core.ignoreCase true`);
    const box = await boxOf(mine, '--environment', 'with-files');
    await box.cli('sync');
    await box.sh('test -f tool; mv Readme README');
    expect(await box.changed()).toEqual(['added README', 'deleted Readme']);

    const single = await boxOf(join(mine, 'b'));
    await single.sh('echo box >>b');
    await single.cli('apply');
    await single.cli('sync');
    expect([filesIn(mine).b, await single.tree()]).toEqual(['b\nbox\n', { b: 'b\nbox\n' }]);
    expect(await source.cli('diff')).toMatchObject({ code: 4, stderr: expect.stringContaining('no upload or repo') });
  },
);

test("an undo keeps to its own box, and makes the changes the box's again after a sync too", full, async () => {
  const [first, mine] = [await folder('echo old >a'), await folder('seq 20 >a')];
  const earlier = await boxOf(first, '--name', 'reused');
  await earlier.sh('echo new >a');
  await earlier.cli('apply');
  await earlier.delete();

  const box = await boxOf(mine, '--name', 'reused');
  const undo = (cwd = mine) => server.cli(['box', 'apply', 'reused', '--undo'], { cwd });
  await box.sh('echo box >>a');
  await box.cli('apply');
  await sh(mine, "sed -i '1i mine' a");
  await box.cli('sync');
  expect(await undo()).toMatchObject({ code: 0, stderr: expect.stringContaining('The box still has these') });
  expect((await box.cli('diff')).stdout.match(/^[+-]\w+$/gm)).toEqual(['+box']);
  expect(await undo()).toMatchObject({ code: 4 });
  await box.delete();
  expect(await undo()).toMatchObject({ code: 4 });
  expect(filesIn(first)).toEqual({ a: 'new\n' });
  expect(await undo(first)).toMatchObject({ code: 0 });
});

test('a branch deletes nothing that was left out, and the review names what the diff does not show', full, async () => {
  const mine = await folder(`mkdir docs; echo d >docs/d; echo a >a; printf 'local.json\\n.env\\nsame\\n' >.gitignore
    touch local.json .env same; ${REPO}`);
  const box = await boxOf(mine, '--exclude', 'docs');
  await sh(mine, 'echo e >docs/e; git add docs; git commit -qm more');
  await box.cli('sync');
  await box.sh('echo box | tee a local.json .env hidden; git add -A; git commit -qm second; rm hidden');
  expect(await box.changes.list()).toMatchObject({
    branches: [{ differing: ['hidden'] }],
    left_out: [{ path: '.env' }, { path: 'local.json' }],
  });
  const [take] = /git reset .*/.exec((await box.cli('apply')).stderr);
  expect(await sh(mine, `${take} -q; git show --format= --name-status`)).toBe('M\ta\nA\thidden\n');
});

test(
  "a sync that settles conflicts can be rolled back, and its markers do not pass for the box's work",
  full,
  async () => {
    const mine = await folder('echo old >a');
    const box = await boxOf(mine);
    await Promise.all([box.sh('echo box >a'), sh(mine, 'echo mine >a')]);
    const { checkpoint } = await server.json(['box', 'sync', box.id, '--conflicts', 'markers']);
    expect(await box.cli('apply')).toMatchObject({
      code: 5,
      stderr: expect.stringContaining('a: a sync left conflict markers'),
    });
    await box.cli('apply', '--conflicts', 'folder');
    expect(filesIn(mine)).toEqual({ a: 'mine\n' });
    await box.cli('apply', '--undo');
    expect(await server.json(['box', 'apply', box.id, '--conflicts', 'markers'])).toMatchObject({ conflicted: ['a'] });
    await box.rollback(checkpoint);
    expect(await box.sh('cat a')).toBe('box\n');
  },
);

test(
  'an edit follows a rename in the folder, but not into a file that stayed here or is only alike',
  full,
  async () => {
    const mine = await folder(
      'mkdir backup; seq 100 120 | tee a >backup/a; seq 200 220 >b; seq 300 320 >c; seq 400 420 >d',
    );
    const box = await boxOf(mine, '--exclude', 'backup');
    await box.sh('echo box | tee -a a b c; mv d theirs');
    await sh(mine, 'rm a b; { seq 200 212; seq 900 907; } >alike; mv c renamed; mv d ours');
    expect((await box.cli('apply')).stderr).toMatch(
      /3 conflicts:\n {2}a: deleted.*\n {2}b: deleted.*\n {2}d: renamed to ours/,
    );
    expect(await box.cli('apply', '')).toMatchObject({ code: 2 });
    const before = filesIn(mine);
    expect((await box.cli('apply', '--conflicts', 'folder')).stderr).toContain('c -> renamed');
    expect(filesIn(mine)).toEqual({ ...before, renamed: `${before.renamed}box\n` });
  },
);

test('a sync and an apply both leave a file that git has come to ignore', full, async () => {
  const mine = await folder(`echo old >config; ${REPO}`);
  const box = await boxOf(mine);
  await sh(mine, 'git rm -q --cached config; echo config >.gitignore; echo SECRET >config');
  await box.cli('sync');
  expect(await box.tree()).toEqual({ config: 'old\n', '.gitignore': 'config\n' });
  await box.sh('rm config');
  expect((await box.cli('apply', '--conflicts', 'box')).stderr).toContain('config: git ignores it');
  expect(filesIn(mine).config).toBe('SECRET\n');
});

test("a sync puts no edit into a file of the box's that is only alike", full, async () => {
  const mine = await folder('seq 200 220 >a');
  const box = await boxOf(mine);
  await box.sh('rm a; { seq 200 212; seq 900 907; } >alike');
  await sh(mine, "sed -i '1i mine' a");
  expect(await box.cli('sync')).toMatchObject({ code: 5, stderr: expect.stringContaining('a: deleted in the box') });
});

test('a field that an edit does not have in the API has no effect in the box', async () => {
  await using box = await server.client.boxes.create();
  await box.changes.upload(await folder('echo a >a'));
  const after = { mode: 'file', size: 0, hash: sha256('') };
  async function* body() {
    yield* planEntry({ edits: [{ path: 'new', before: null, after, permissions: 0o4777 }] });
    yield* tarEntry({ name: after.hash, size: 0 }, []);
  }
  const url = new URL(`/v1/boxes/${box.id}/changes/files`, server.url);
  const reply = await send(url, { method: 'PUT', headers: { authorization: `Bearer ${server.key}` }, body: body() });
  expect(await reply.json()).toEqual({ conflicts: [] });
  expect((await box.exec('stat -c %a new')).stdout).toBe('644\n');
});
