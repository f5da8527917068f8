import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { LIMITS } from '../../../src/api/limits.js';
import { diceFor } from '../../faults/dice.js';
import { filesIn, foldersOn } from '../../support/folders.js';
import { randomEdits, START } from '../../support/random-edits.js';
import { connector, type Kind } from './clients.js';

const full = { tags: ['full'] };
const COMMIT = 'git init -q -b main; git add .; git commit -qm first';
const listed = ({ items }) => items.map(({ change, path }) => `${change} ${path}`);

export function changeCases(server, kind: Kind) {
  const connect = connector(server, kind);
  const { sh, folder, withHelpers } = foldersOn(server);

  /** `changes` is the client's under test. `box` is for looking on, and for working in the box. */
  async function copyOf(path: string, options = {}, client = connect()) {
    const box = withHelpers(await server.box());
    const { changes } = await (await client).boxes.get(box.id);
    return { box, changes, uploaded: await changes.upload(path, options) };
  }

  test('applies every kind of change over later edits, undoes that, and syncs', async () => {
    const mine = await folder(
      'seq 20 >a; chmod 600 a; seq 50 90 >old; echo x >gone; echo y >run; mkdir d; echo z >d/z',
    );
    const { box, changes } = await copyOf(mine);
    await box.sh(
      "sed -i '1i box' a; mv old new; rm -r gone d; chmod +x run; ln -s a d; mkdir 'é ü'; printf '\\0' >'é ü/b'",
    );
    await sh(mine, 'echo mine >>a; echo mine >>old');
    const before = filesIn(mine);

    const applied = await changes.apply({ changes: await changes.list() });
    expect(applied).toMatchObject({ folder: mine, conflicted: [], followed: [{ from: 'old', to: 'new' }] });
    const after = filesIn(mine);
    expect(after).toEqual({
      a: `box\n${before.a}`,
      d: '-> a',
      new: before.old,
      run: 'x y\n',
      'é ü/b': '\0',
    });
    expect([statSync(join(mine, 'a')).mode & 0o777, listed(await changes.list())]).toEqual([0o600, []]);

    expect((await changes.undo()).still_in_box).toBe(true);
    expect(filesIn(mine)).toEqual(before);
    await changes.apply();
    expect(listed(await changes.sync())).toEqual(['modified a', 'modified new']);
    expect([filesIn(mine), await box.tree()]).toEqual([after, after]);
  });

  test('writes nothing at a conflict, unless it is told how to settle it', async () => {
    const mine = await folder('echo base >both; echo base >other');
    const { box, changes } = await copyOf(mine);
    await box.sh('echo box >both; echo box >other');
    await sh(mine, 'echo mine >both');
    const refusal = { code: 'wrong_state', message: expect.stringContaining('both: changed on both sides') };
    await expect(changes.apply()).rejects.toMatchObject(refusal);
    await expect(changes.sync()).rejects.toMatchObject(refusal);
    await expect(changes.apply({ paths: ['missing'] })).rejects.toMatchObject({ code: 'not_found' });
    // A program that filters the list may be left with no path.
    expect(listed(await changes.apply({ paths: [], conflicts: 'box' }))).toEqual([]);
    await expect(changes.upload('')).rejects.toThrow(/no such file|does not exist/i);
    expect([filesIn(mine), await box.sh('cat both')]).toEqual([{ both: 'mine\n', other: 'base\n' }, 'box\n']);

    expect(listed(await changes.apply({ paths: ['./other'] }))).toEqual(['modified other']);
    expect((await changes.apply({ conflicts: 'markers' })).conflicted).toEqual(['both']);
    expect(filesIn(mine).both).toBe('<<<<<<< folder\nmine\n=======\nbox\n>>>>>>> box\n');
    await changes.undo();
    expect((await changes.sync({ conflicts: 'folder' })).checkpoint).toEqual(expect.any(String));
    expect(await box.sh('cat both')).toBe('mine\n');
  });

  test('a sync writes nothing if the base cannot take the ignore rules', async () => {
    const mine = await folder('git init -q; echo 1 >a');
    const { box, changes } = await copyOf(mine);
    const rules = (bytes: number) => `head -c ${bytes} /dev/zero | tr '\\0' x >.git/rules`;
    await sh(mine, `echo 2 >a; git config core.excludesFile .git/rules; ${rules(LIMITS.ignoreRuleBytes + 1)}`);
    await expect(changes.sync()).rejects.toMatchObject({
      code: 'too_large',
      message: expect.stringContaining('over 1M'),
    });
    expect(await box.sh('cat a')).toBe('1\n');
    await sh(mine, `echo 3 >a; ${rules(LIMITS.ignoreRuleBytes - 100)}`);
    expect(listed(await changes.sync())).toEqual(['modified a']);
  });

  test('a sync writes nothing if its list of files is too long for the server', full, async () => {
    const deep = Array(15).fill('d'.repeat(250)).join('/');
    const mine = await folder(`git init -q; echo '*.log' >.gitignore; echo 1 >a; mkdir -p ${deep}; >${deep}/kept`);
    const { box, changes } = await copyOf(mine);
    const count = Math.ceil(LIMITS.planBytes / deep.length);
    await sh(mine, `echo 2 >a; cd ${deep}; seq -f %g.log ${count} | xargs touch`);
    await expect(changes.sync()).rejects.toMatchObject({
      code: 'too_large',
      message: expect.stringContaining('Nothing was written'),
    });
    expect(await box.sh('cat a')).toBe('1\n');
  });

  test('writes neither through a link, nor over what stayed here', async () => {
    const outside = await folder('echo mine >file');
    const mine = await folder(`echo .env >.gitignore; echo CANARY >.env; echo mine >big.log; echo a >a; ${COMMIT}`);
    const { box, changes, uploaded } = await copyOf(mine, { exclude: ['*.log'] });
    expect(uploaded.left_out).toEqual([{ path: '.env', what: 'file' }]);
    await box.sh(
      '>.gitignore; echo box >.env; echo box >big.log; echo box >.git/hooks/pre-commit; mkdir out; >out/file',
    );
    await sh(mine, `ln -s ${outside} out`);
    await expect(changes.apply({ conflicts: 'box' })).rejects.toMatchObject({
      message: expect.stringContaining('out/file: out is not a folder'),
    });
    await sh(mine, 'rm out');

    expect(listed(await changes.apply({ conflicts: 'box' }))).toEqual(['modified .gitignore', 'added out/file']);
    expect(await sh(mine, `cat .env big.log ${outside}/file; [ ! -e .git/hooks/pre-commit ]`)).toBe(
      'CANARY\nmine\nmine\n',
    );
    // Git no longer ignores the credential, and it stays here all the same.
    await changes.sync();
    expect(await box.sh('grep -rl CANARY . || true')).toBe('');
  });

  test("makes a repo of a worktree, brings its commits back as a branch, and follows the user's", async () => {
    const top = await folder(`mkdir main; cd main; echo a >a; ${COMMIT}; git worktree add -q -b side ../tree`);
    const mine = join(top, 'tree');
    await sh(mine, 'git remote add origin https://me:CANARY@example.com/app.git');
    const { box, changes, uploaded } = await copyOf(mine);
    expect(uploaded.left_out).toEqual([{ path: '.git/config', what: 'credentials' }]);
    expect(await box.sh('git status -sb; git fsck; grep -rl CANARY . || true')).toBe('## side\n');

    await box.sh('echo b >b; git add b; git commit -qm second');
    const { branches } = await changes.apply();
    expect(branches).toEqual([`sandpen/${box.id}/side`]);
    expect(await sh(mine, `git log --format=%s ${branches[0]}`)).toBe('second\nfirst\n');
    await sh(mine, `git reset -q ${branches[0]}; echo c >c; git add c; git commit -qm third`);
    expect((await changes.sync()).left_out).toEqual([]);
    expect(await box.sh('git status -s; git log --format=%s')).toBe('third\nsecond\nfirst\n');
  });

  test("gives a repo's subfolder a repo of its own files, and puts its commits on the real one", full, async () => {
    const rules = "printf '/app/out\\n*.tmp\\n' >.gitignore";
    const top = await folder(`mkdir app; echo a >app/a; echo CANARY >other; ${rules}; ${COMMIT}`);
    const { box, changes } = await copyOf(join(top, 'app'));
    await box.sh('mkdir out; >out/x; >y.tmp; echo b >b; git add .; git commit -qm "größer"');
    expect(await box.sh('git ls-files; git cat-file --batch-all-objects --batch | grep -ac CANARY || true')).toBe(
      'a\nb\n0\n',
    );
    const applied = await changes.apply();
    expect(listed(applied)).toEqual(['added b']);
    const [branch] = applied.branches;
    expect(
      await sh(top, `git fsck --no-dangling; git log --format=%s ${branch}; git diff --name-only main ${branch}`),
    ).toBe('größer\nfirst\napp/b\n');
    await changes.undo();
    expect(await sh(top, 'git status -s; git branch')).toBe('* main\n');
  });

  test('makes repos of a submodule and of a clone that borrows, and follows no stray .git file', full, async () => {
    const top = await folder(
      `mkdir lib app stray; (cd lib; echo a >a; ${COMMIT}); git clone -q --shared lib shared
       echo "gitdir: $PWD/lib/.git" >stray/.git
       cd app; git init -q; git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm app`,
    );
    const box = withHelpers(await server.box());
    const { files } = await (await connect()).boxes.get(box.id);
    for (const path of ['app/lib', 'shared']) await files.upload(join(top, path), '.', { with_repo: true });
    await files.upload(join(top, 'app'), '.', { with_repo: true });
    const check = 'for at in lib shared app/lib; do git -C $at fsck; git -C $at log --format=%s; done';
    expect(await box.sh(check)).toBe('first\n'.repeat(3));
    const { notes } = await files.upload(join(top, 'stray'), '.', { with_repo: true });
    expect(notes).toEqual([expect.stringContaining('which does not know this folder')]);
  });

  test('merges a single file, other line ends, and a file that is too large to merge', full, async () => {
    const mine = await folder('seq 9 >text; head -c 9000000 /dev/zero >big');
    const single = await copyOf(join(mine, 'text'));
    await single.box.sh('echo box >>text');
    await sh(mine, "sed -i 's/$/\\r/; 1s/^/mine/' text");
    await single.changes.apply();
    expect(filesIn(mine).text).toMatch(/^mine1\r\n.*9\r\nbox\r\n$/s);

    const { box, changes } = await copyOf(mine);
    await box.sh('echo box >>big');
    const copy = await folder(`cp ${mine}/* .`);
    await changes.apply({ to: copy });
    await sh(mine, 'echo mine >>big');
    await expect(changes.apply()).rejects.toMatchObject({ message: expect.stringContaining('too large to merge') });
    await changes.apply({ conflicts: 'box' });
    await changes.undo();
    expect(await sh(mine, `tail -qc5 big ${copy}/big`)).toBe('mine\n\0box\n');
  });

  test('syncs no file over one that the box had before the upload', full, async () => {
    const [mine, box] = [await folder('echo a >a'), withHelpers(await server.box())];
    await box.sh('echo precious >data');
    const { changes } = await (await connect()).boxes.get(box.id);
    await changes.upload(mine);
    await sh(mine, 'echo mine >data');
    await expect(changes.sync()).rejects.toMatchObject({
      message: expect.stringContaining('data: added on both sides'),
    });
    expect(await box.sh('cat data')).toBe('precious\n');
  });

  test('says so when a file has changed since the review', async () => {
    const mine = await folder('echo a >a');
    const { box, changes } = await copyOf(mine);
    await box.sh('echo reviewed >a');
    const reviewed = await changes.list();
    await box.sh('echo sneaked! >a');
    await expect(changes.apply({ changes: reviewed })).rejects.toMatchObject({ code: 'wrong_state' });
    expect(filesIn(mine)).toEqual({ a: 'a\n' });
  });

  test('shares its records with the CLI, and finishes an apply that was killed', full, async () => {
    const mine = await folder('seq 5 >a; chmod 640 a');
    const { box, changes } = await copyOf(mine);
    await box.sh('rm a; for n in 1 2 3 4 5 6; do echo $n >new$n; done');
    const before = filesIn(mine);
    await changes.apply();
    const after = filesIn(mine);
    expect((await box.cli('apply', '--undo')).code).toBe(0);
    expect([filesIn(mine), statSync(join(mine, 'a')).mode & 0o777]).toEqual([before, 0o640]);

    const NODE_OPTIONS = `--require ${join(import.meta.dirname, '../../support/kill-at.cjs')}`;
    for (let step = 10; !readdirSync(mine).includes('new1'); step += 10)
      expect((await server.cli(['box', 'apply', box.id], { env: { NODE_OPTIONS, KILL_AT: `${step}` } })).code).toBe(
        null,
      );
    expect(filesIn(mine)).not.toEqual(after);
    await changes.apply();
    expect([filesIn(mine), await box.changed()]).toEqual([after, []]);
    await box.delete();
    await changes.undo();
    expect([filesIn(mine), statSync(join(mine, 'a')).mode & 0o777]).toEqual([before, 0o640]);
  });

  // The two Python clients share their merge.
  if (kind !== 'sync') return;

  test('merges random edits exactly as the TypeScript client does', full, async () => {
    const dice = diceFor('both SDKs');
    const sides = await Promise.all(
      [connect(), connector(server, 'TypeScript')()].map(async (client) => {
        const mine = await folder(START);
        return { mine, ...(await copyOf(mine, {}, client)) };
      }),
    );
    const outcomes = new Set<string>();
    for (let round = 0; round < 40; round++) {
      const [here, there] = [randomEdits(dice, `mine${round}x`, 4), randomEdits(dice, `box${round}x`, 4)];
      const verbs = [dice.pick(['apply', 'sync']), dice.pick(['apply', 'undo']), dice.pick(['apply', 'sync'])];
      const conflicts = dice.pick([undefined, undefined, 'markers', 'folder', 'box']);
      const [python, typescript] = await Promise.all(
        sides.map(async ({ mine, box, changes }) => {
          await Promise.all([sh(mine, here), box.sh(there)]);
          const results = [];
          for (const verb of verbs) {
            const result = await changes[verb]({ conflicts }).catch((error) => error);
            const { code, message = '', items, conflicted, followed = [] } = result;
            outcomes.add(code ?? 'merged');
            results.push({
              code,
              message: message.replace(box.id, ''),
              items,
              conflicted,
              followed,
              files: filesIn(mine),
            });
          }
          const tree = await box.tree();
          if (results.some(({ code }) => code === 'wrong_state')) {
            await Promise.all([box.sh('rm -rf ./*'), sh(mine, `rm -rf ./*; ${START}`)]);
            await changes.upload(mine);
          }
          return { results, tree };
        }),
      );
      expect(python, `round ${round}`).toEqual(typescript);
    }
    expect([...outcomes]).toEqual(expect.arrayContaining(['merged', 'wrong_state']));
  });
}
