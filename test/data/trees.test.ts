/** @module-tag full */
import { mkdirSync, mkdtempSync, readdirSync, realpathSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { launch, succeed } from '../support/processes.js';
import { CHECKOUT } from '../support/server.js';
import { TREES_PY, trees } from '../support/trees.js';

const isRoot = process.getuid() === 0;
const SCRIPTS = join(CHECKOUT, 'src/server/runtime/local/trees');

/** A scratch folder with an empty `from`, and bash in it. */
function scratch() {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), 'sandpen-trees-')));
  onTestFinished(async () => void (await succeed(['rm', '-rf', folder])));
  mkdirSync(join(folder, 'from'));
  const functions = `set -eo pipefail
    tree() { perl ${SCRIPTS}/tree.pl "$@"; }; flatten() { perl ${SCRIPTS}/flatten.pl "$@"; }
    inside() { (cd $1; shift; python3 ${TREES_PY} "$@"); }`;
  return {
    folder,
    bash: (script: string, before: string[] = []) =>
      succeed([...before, 'bash', '-c', `${functions}\n${script}`], { cwd: folder }),
    describe: (name: string) => succeed(trees('describe'), { cwd: join(folder, name) }),
  };
}

async function expectCopies(seed: number, depth: number) {
  const { bash, describe } = scratch();
  await bash(`inside from grow ${seed} ${depth}
    tree pack $PWD/from | tree unpack $PWD/unpacked; tree copy $PWD/from $PWD/copied 1`);
  const original = await describe('from');
  expect(original.split('\n').length).toBeGreaterThan(depth + 8);
  expect(await describe('unpacked')).toBe(original);
  expect(await describe('copied')).toBe(original);
}

test('any tree is the same once copied, or packed and unpacked', () =>
  fc.assert(fc.asyncProperty(fc.nat(), fc.constantFrom(0, 1, 330), expectCopies), { numRuns: 6, endOnFailure: true }));

test('so is one that is 5,000 folders deep', () => expectCopies(1, 5000));

test('a folder that moves while it is packed leads nowhere else, and the entries after it are kept', async () => {
  const { folder, bash } = scratch();
  await bash(
    'mkdir -p from/a/b outside; head -c 4M /dev/zero > from/a/b/large; echo mine > from/a/z; echo canary > outside/z',
  );
  // The packer waits in the middle of `large` until the pipe is read.
  await bash(`tree pack $PWD/from | { head -c 100000; mv from/a/b outside; cat; } | tree unpack $PWD/to`);
  expect(await bash('cat to/a/z; stat -c %s to/a/b/large')).toBe('mine\n4194304\n');
  expect(readdirSync(join(folder, 'to'))).toEqual(['a']);
});

test('unpacking refuses what is cut short, a name that is taken, and a link above its target', async () => {
  const { bash } = scratch();
  await bash('echo text > from/file; tree pack $PWD/from > packed; ln -s from link');
  await expect(bash('head -c -4 packed | tree unpack $PWD/short')).rejects.toThrow('cut short');
  await expect(bash('tree unpack $PWD/from < packed')).rejects.toThrow('File exists');
  await expect(bash('tree unpack $PWD/link/to < packed')).rejects.toThrow('Not a directory');
});

const OVERLAY = `view() { mkdir -p $1 work mounted; mount -t overlay -o lowerdir=$2,upperdir=$1,workdir=work,$options x mounted
    inside mounted "\${@:3}"; umount mounted; rm -rf work; }`;
const FLAVOURS = { trusted: 'redirect_dir=on,index=off,metacopy=off', user: 'userxattr,index=off' };

test.for(Object.entries(FLAVOURS))(
  'any chain with %s marks shows the same once flattened',
  async (flavour, { skip }) => {
    skip(!isRoot, 'mounting an overlay takes root');
    const [prefix, options] = flavour;
    const chains = fc.asyncProperty(fc.nat(), async (seed) => {
      const script = `options=${options}; ${OVERLAY}
      inside from change ${seed}; view 0 from grow ${seed} 330
      chain=0:from; for layer in 1 2 3 4 5; do view $layer $chain change ${seed}.$layer; chain=$layer:$chain; done
      flatten ${prefix} 1 $PWD/flat $PWD/{5,4,3,2,1,0}
      view before $chain describe; echo ---; view after flat:from describe`;
      const [before, after] = (await scratch().bash(script, ['unshare', '--mount'])).split('---\n');
      expect(before).toContain('node_modules');
      expect(after).toBe(before);
    });
    await fc.assert(chains, { numRuns: 4, endOnFailure: true });
  },
);

test('a file with as many names as a file can have is copied and flattened', async () => {
  const { folder, bash } = scratch();
  writeFileSync(join(folder, 'from/0'), 'text');
  const linking = launch(['perl', '-e', 'for (1 .. 70000) { link 0, $_ or last }'], { cwd: join(folder, 'from') });
  await linking.done;
  await bash('tree copy $PWD/from $PWD/copied 1; flatten user 1 $PWD/flat $PWD/from');
  const count = readdirSync(join(folder, 'from')).length;
  expect(await bash('stat -c %h copied/0; ls -U flat | wc -l; cat flat/9999')).toBe(`${count}\n${count}\ntext`);
});
