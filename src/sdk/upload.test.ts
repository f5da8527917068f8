import { execFileSync } from 'node:child_process';
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { unpackFolder } from '../protocol/unpack.js';
import { withoutConfigCredentials } from './git-files.js';
import { prepareUpload } from './upload.js';
import type { UploadFilter } from './upload-types.js';

let scratch: string;
const { PATH } = process.env;

beforeEach(() => {
  scratch = mkdtempSync(join(tmpdir(), 'sandpen-upload-'));
  vi.stubEnv('HOME', scratch);
  vi.stubEnv('XDG_CONFIG_HOME', scratch);
  const config = '[user]\nname=A\nemail=a@example.com\n[protocol "file"]\nallow=always\n[init]\ndefaultBranch=main\n';
  writeFileSync(join(scratch, '.gitconfig'), config);
  sh('mkdir app', '.');
});
afterEach(() => {
  vi.unstubAllEnvs();
  rmSync(scratch, { recursive: true });
});

/** `put TEXT FILE...` writes files, with their folders. */
function sh(script: string, folder = 'app'): string {
  const put =
    'put() { text=$1; shift; for f; do mkdir -p "./$(dirname "./$f")"; printf "%b\\n" "$text" >"./$f"; done; }';
  const options = { cwd: join(scratch, folder), env: { PATH, HOME: scratch }, stdio: 'pipe' } as const;
  return execFileSync('sh', ['-ec', `${put}\n${script}`], options).toString();
}

/** Unpacks the upload into `box`, checks that no canary came along, and gives the names that it reports. */
async function upload(filter: UploadFilter = {}, folder = 'app'): Promise<string[]> {
  const { pack, left_out } = await prepareUpload(join(scratch, folder), filter);
  await unpackFolder(pack(), join(scratch, 'box'));
  expect(sh('grep -rl CANARY . || true', 'box')).toBe('');
  return left_out.map(({ path }) => path);
}

const files = () =>
  sh('find . -name .git -prune -o ! -type d -print | cut -c3- | LC_ALL=C sort', 'box').trim().split('\n');
const KEY = '-----BEGIN OPENSSH PRIVATE KEY-----\\nCANARY';

test('only files that are both ignored and credentials stay out', async () => {
  const secret = [
    '.aws/config',
    '.env',
    '.envrc',
    '.npmrc',
    'a/.env.local',
    'id_ed25519',
    'prod.env',
    'tls.key',
    'x.pem',
  ];
  sh(`git init -q; put '*\n!.env.shown' .gitignore; put CANARY ${secret.join(' ')}; put '${KEY}' deploy node_modules/.cache/k
    put '-----BEGIN PRIVATE KEY-----\nabcd' dist/fixture.js
    put x .env.tracked .env.shown dist/a.js id_ed25519.pub b/.env/bin/python node_modules/@a/b/test/key.pem
    put x .venv/lib/site-packages/a/a.key; put '-----BEGIN CERTIFICATE-----' ca.pem; git add -f .env.tracked`);
  expect(await upload()).toEqual([...secret, 'deploy', 'node_modules/.cache/k'].sort());
  expect(files()).toHaveLength(10);
});

test("a subfolder follows its repo's rules, and the user's own", async () => {
  sh(`git init -q; put /sub/.env .gitignore; put .npmrc .git/info/exclude; put '*.key' ../git/ignore
    put CANARY sub/.env sub/.npmrc sub/a.key; put x sub/deep/.env`);
  vi.stubEnv('GIT_INDEX_FILE', scratch);
  expect(await upload({}, 'app/sub')).toEqual(['.env', '.npmrc', 'a.key']);
});

test('a .gitignore counts without a repo', async () => {
  sh('put .env .gitignore; put CANARY .env a/.env .git-credentials; put x .npmrc');
  expect(await upload()).toEqual(['.env', '.git-credentials', 'a/.env']);
});

test.each([
  ['is not installed', () => vi.stubEnv('PATH', scratch)],
  ['cannot read the repo', () => sh('echo damaged >.git/index')],
])('where git %s, every credential file of a repo stays out', async (_, spoil) => {
  sh('git init -q; put CANARY .env; put x a.txt; git remote add origin https://CANARY@example.com/a');
  spoil();
  expect(await upload()).toEqual(['.env', '.git/config']);
});

test("another user's repo is read as one's own", async ({ skip }) => {
  skip(process.getuid?.() !== 0, 'only root can give files away');
  sh('git init -q; put .env .gitignore; put CANARY .env; put x .npmrc; chown -R 12345 .');
  expect(await upload()).toEqual(['.env']);
});

test('nested repos and submodules are judged by their own rules too, and still work', async () => {
  sh(`git init -q ../lib; (cd ../lib; put '*.key' .gitignore; put x test.pem; git add .; git commit -qm lib)
    git init -q; put '*.pem\n.env\nnode_modules' .gitignore; git submodule -q add ../lib lib; git add .; git commit -qm app
    git clone -q ../lib node_modules/own; put CANARY lib/a.key lib/.env node_modules/own/a.key
    for repo in lib node_modules/own; do git -C $repo remote set-url origin https://a:CANARY@example.com/lib; done`);
  expect(await upload()).toEqual([
    '.git/modules/lib/config',
    'lib/.env',
    'lib/a.key',
    'node_modules/own/.git/config',
    'node_modules/own/a.key',
  ]);
  expect(sh('git status --short; git -C lib remote get-url origin', 'box')).toBe('https://example.com/lib\n');
});

test("credentials go from each place where git keeps a remote's", async () => {
  const url = 'https://me:CANARY@example.com/a';
  sh(`git init -q --bare ../far; git init -q; git commit -qm first --allow-empty; git branch secrets; git push -q ../far main
    git reset -q --hard "$(git commit-tree -m old 'HEAD^{tree}')"; git -c url.../far.insteadOf=${url} pull -q --rebase ${url} main
    git remote add origin https://CANARY@example.com/a; git remote set-url --push origin 'https://a:p@CANARY#;@example.com/b'
    git remote add ssh ssh://git@example.com/a; git config url.https://x:CANARY@example.com/.insteadOf ex:
    git config http.https://example.com/.extraheader 'Authorization: Basic CANARY'; git config http.proxy a:CANARY@example.com:1
    git config credential.helper '!f() { echo password=CANARY; }; f'; git config include.path ../local.conf
    put '[remote "more"]\nurl = ${url}' local.conf; put 'abc\t\tbranch of ${url}' .git/FETCH_HEAD; put ${url} .git/store
    mkdir .git/sandpen; mv .git/config .git/sandpen; ln -s sandpen/config .git/config`);
  expect(await upload()).toEqual([
    '.git/FETCH_HEAD',
    '.git/logs/HEAD',
    '.git/logs/refs/heads/main',
    '.git/sandpen/config',
    '.git/store',
    'local.conf',
  ]);
  expect(sh('git fsck; git reflog >/dev/null; git log --format=%s secrets; git remote -v | grep push', 'box')).toBe(
    'first\nmore\thttps://example.com/a (push)\norigin\thttps://example.com/b (push)\nssh\tssh://git@example.com/a (push)\n',
  );
});

test('git reads a cleaned config as it read the original, less the credentials', () => {
  const settings = fc.constantFrom(
    ['url = https://a:CANARY@example.com/a', 'url=https://example.com/a'],
    ['URL="https://\u00e0:CAN\\\nARY@example.com/a" # note', 'url=https://example.com/a'],
    ['url = ssh://git:CANARY@example.com/a', 'url=ssh://git@example.com/a'],
    ['url = https://example.com/@team/a', 'url=https://example.com/@team/a'],
    ['extraHeader = "Authorization: \\\n CANARY"', undefined],
    ['# a comment that ends in \\', undefined],
    ['name = é \\\n token = 1', 'name=é  token = 1'],
  );
  const sections = fc.array(fc.tuple(fc.constantFrom('\n\t', ' '), settings), { maxLength: 6 });
  const file = join(scratch, 'config');
  const property = fc.property(sections, fc.constantFrom('\n', '\r\n'), (chosen, newline) => {
    const config = chosen.map(([gap, [line]]) => `[a "b]"]${gap}${line}\n`).join('');
    writeFileSync(file, config.replaceAll('\n', newline));
    writeFileSync(file, withoutConfigCredentials(readFileSync(file, 'latin1')), 'latin1');
    const expected = chosen.map(([, [, read]]) => (read ? `a.b].${read}\n` : ''));
    expect(sh('git config --file config --list', '.')).toBe(expected.join(''));
  });
  fc.assert(property, { numRuns: 40 });
});

test("nothing that the repo's config names is run", async () => {
  const trap = join(scratch, 'trap');
  writeFileSync(trap, `#!/bin/sh\ntouch ${scratch}/ran\nexit 1\n`, { mode: 0o755 });
  // The .gitignore is then only in the index, and its object is missing, so git would fetch it.
  sh(`git init -q; put .env .gitignore; git add .; git update-index --skip-worktree .gitignore; rm -r .gitignore .git/objects/??
    put .env .git/info/exclude; put CANARY .env; git remote add origin ../far; git config remote.origin.promisor true
    git config extensions.partialClone origin; git config protocol.allow always
    for key in core.fsmonitor core.pager pager.ls-files remote.origin.uploadpack; do git config $key ${trap}; done`);
  expect(await upload()).toEqual(['.env']);
  expect(existsSync(join(scratch, 'ran'))).toBe(false);
  sh('git ls-files');
  expect(existsSync(join(scratch, 'ran'))).toBe(true);
});

test('no link brings a credential in under another name', async () => {
  sh(`git init -q; put '.env*\nvalues' .gitignore; put CANARY .env values ../outside; ln .env copy; ln -s values .env.local
    ln -s .env near; ln -s ../outside far; git remote add o https://CANARY@example.com; ln .git/config saved`);
  expect(await upload()).toEqual(['.env', '.env.local', '.git/config', 'copy', 'saved', 'values']);
  expect(files()).toEqual(['.gitignore', 'far', 'near']);
});

test('odd names are judged as any other', async () => {
  const names = ['-x/.env', '.env\nb', ':(top)/.env', '[a]*/.env', 'a "b"\\/.env', 'e\u0301/.env', '日本/.env'];
  sh(
    `git init -q; put '.env*' .gitignore; put CANARY ${names.map((name) => `'${name}'`).join(' ')}; put x ':!/.npmrc'`,
  );
  expect(await upload()).toEqual(names);
});

test('exclude and include read as in .gitignore, and reach into .git only by name', async () => {
  sh(`git init -q; git commit -qm a --allow-empty; git branch build; put '.env*\n*.key' .gitignore
    put x .env.test a/.env.test config/a.key b/build a/top; put CANARY .env .env.testing build/a a/b.log logs/a top
    git remote add origin https://CANARY@example.com`);
  const exclude = ['build/', '*.log', 'logs', './top', '.env.testing'];
  expect(await upload({ exclude, include: ['.env.test*', 'config'] })).toEqual(['.env', '.git/config']);
  expect(files()).toEqual(['.env.test', '.gitignore', 'a/.env.test', 'a/top', 'b/build', 'config/a.key']);
  expect(sh('git reflog --format=%s build', 'box')).toBe('a\n');
  for (const include of [['**'], ['.env*', '*.key', '.git/config']])
    expect((await prepareUpload(join(scratch, 'app'), { include })).left_out).toEqual([]);
});

test('a file that appears after the check is not sent', async () => {
  const { pack } = await prepareUpload(join(scratch, 'app'), {});
  sh('put CANARY .env');
  await unpackFolder(pack(), join(scratch, 'box'));
  expect(sh('ls -A', 'box')).toBe('');
});
