import { mkdtempSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { succeed } from './support/processes.js';
import { useServer } from './support/server.js';

const server = useServer();

const PROJECT = `git init -q . && printf '.env*\\nnode_modules\\n' >.gitignore && mkdir -p node_modules/a
  echo dependency >node_modules/a/key.pem && echo A=CANARY >.env && echo B=1 >.env.test && echo old >a.log
  printf -- '---\\nname: notes\\ndescription: Takes notes.\\n---\\nTake notes.\\n' >SKILL.md
  git add . && git -c user.name=A -c user.email=a@example.com commit -qm first
  git remote add origin https://me:CANARY@example.com/app.git`;

async function project(): Promise<string> {
  const folder = mkdtempSync(join(server.folder, 'project-'));
  await succeed(['sh', '-ec', PROJECT], { cwd: folder, env: server.env });
  return folder;
}

test('run --upload leaves out and names credentials, and the repo works in the box', async () => {
  const cwd = await project();
  const script = `! grep -r CANARY . && cat .env.test node_modules/a/key.pem && git remote get-url origin
    git -c user.name=A -c user.email=a@example.com commit -qam second && git show --format= --name-status`;
  const flags = ['--upload', '.', '--include', '.env.test', '--exclude', '*.log'];
  expect(await server.cli(['run', ...flags, '--', 'sh', '-ec', script], { cwd })).toMatchObject({
    code: 0,
    stdout: 'B=1\ndependency\nhttps://example.com/app.git\nD\ta.log\n',
    stderr: expect.stringMatching(/^sandpen: left out .*: \.env\nsandpen: left out .*: \.git\/config\n$/),
  });
  expect(readFileSync(join(cwd, '.git/config'), 'utf8')).toContain('CANARY');
});

test('the SDK and cp treat a folder alike, and send a file that is named', async () => {
  const folder = await project();
  const box = await server.box();
  expect(await box.files.upload(folder, 'sdk', { exclude: ['.env.test'] })).toEqual({
    left_out: [
      { path: '.env', what: 'file' },
      { path: '.git/config', what: 'credentials' },
    ],
  });
  expect((await server.cli(['box', 'cp', folder, `${box.id}:cp`])).stderr).toContain('.env, .env.test');
  expect(await box.files.upload(join(folder, '.env'), 'named')).toEqual({ left_out: [] });
  expect((await box.exec('grep -rl CANARY .')).stdout).toBe('./named\n');
});

test('a workspace and a skill get no credentials from a folder', async () => {
  const folder = await project();
  const made = await server.cli(['workspace', 'create', 'filled', '--upload', folder]);
  expect(made.stderr).toContain('.git/config');
  const found = await succeed(['grep', '-rlE', 'CANARY|Take notes', made.stdout.trim()]);
  expect(found).toMatch(/^.*SKILL\.md\n$/);

  const skill = await server.client.skills.import(folder, { entry: 'true', include: ['.env.test'] });
  expect(skill.left_out).toEqual([{ path: '.env', what: 'file' }]);
  const paths = (await server.client.skills.files('notes')).items.map(({ path }) => path);
  expect(paths.filter((path) => path.startsWith('.env'))).toEqual(['.env.test']);
});

test.each([
  [['box', 'create', '--exclude', 'a'], 2, 'need a folder to upload'],
  [['box', 'create', '--upload', '.', '--exclude', '../a'], 2, '"../a" is not a glob'],
  [['box', 'cp', 'a:b', '.', '--include', 'a'], 2, 'only to a folder that is copied in'],
])('%j is refused', async (args, code, problem) => {
  expect(await server.cli(args)).toMatchObject({ code, stderr: expect.stringContaining(problem) });
});
