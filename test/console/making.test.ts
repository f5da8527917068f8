/** @module-tag full */
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { folderWith } from '../builds/support.js';
import { useServer } from '../support/server.js';
import { gitOverHttp, useInternet } from '../support/upstream.js';
import { ask, downloaded, follow, heading, press, row, sees, stateIs, useConsole } from './support.js';

const internet = useInternet();
const server = useServer(internet.flags, internet.env);
const { visit } = useConsole(server);

const PRIVATE_KEY = '-----BEGIN PRIVATE KEY-----\nnotarealone\n';

test("a volume's files are uploaded and edited, and new boxes mount it and meet on a network", async () => {
  const page = await visit('/volumes');
  const dialog = await ask(page, 'New volume', 'Create', { Name: 'data' });
  await sees(page, 'This folder is empty');
  await page
    .locator('input[type=file]')
    .setInputFiles({ name: 'a.txt', buffer: Buffer.from('first'), mimeType: 'text/plain' });
  await follow(page, 'a.txt');
  await page.getByRole('textbox').fill('second');
  await press(page, 'Save');
  await sees(page, 'Saved.');
  expect(`${(await downloaded(page, 'Download')).bytes}`).toBe('second');

  await ask(page, 'New box with data', 'Create', { Name: 'web', Networks: 'shop', 'Mounted at': '/data' });
  await stateIs(page, 'running');
  await using web = await server.client.boxes.get('web');
  await web.spawn('python3 -m http.server 8000 -d /data', { detach: true });

  await follow(page, 'Networks');
  await press(page, 'New box on shop');
  await dialog.getByLabel('Name').fill('reader');
  await press(dialog, 'Mount a volume');
  await dialog.getByLabel('Access').selectOption('Read only');
  await press(dialog, 'Create');
  await stateIs(page, 'running');
  await sees(page, 'data at /mnt/data, read only');
  await using reader = await server.client.boxes.get('reader');
  await expect.poll(async () => (await reader.exec('curl -s web:8000/a.txt')).stdout).toBe('second');
  expect((await reader.exec('touch /mnt/data/b')).stderr).toContain('Read-only');
  await follow(page, 'Network');
  await follow(page, 'web');

  await follow(page, 'Volumes');
  await sees(row(page, 'data'), 'reader');
  expect(await page.getByRole('button', { name: 'Delete data' }).count()).toBe(0);
  await Promise.all([web.delete(), reader.delete()]);
  await ask(page, 'Delete data', 'Delete');
  await sees(page, 'No volumes yet');
});

test('a build shows its steps as they run, fails, is edited, succeeds, and can be cancelled', async () => {
  const page = await visit('/builds', { expected: /400|422/ });
  const step = (hasText: string) => page.locator('.build-steps > li').filter({ hasText });
  const dockerfile = (last: string) => `FROM host\nCOPY note.txt /\nRUN cat /note.txt\nRUN ${last}\n`;
  const choose = () =>
    dialog
      .getByLabel('Files to copy')
      .setInputFiles({ name: 'note.txt', buffer: Buffer.from('copied in'), mimeType: 'text/plain' });

  const dialog = await ask(page, 'New build', 'Build', {
    Environment: 'app',
    Dockerfile: dockerfile('echo $((6 * 7)); exit 3'),
  });
  await sees(dialog.getByRole('alert'), 'copies note.txt, and no file is chosen');
  await choose();
  await press(dialog, 'Build');
  await stateIs(page, 'failed');
  await sees(page.getByRole('alert'), /line 4/i);
  expect(await page.locator('main').innerText()).not.toMatch(/--allow|sandpen builds/);
  await sees(step('exit 3').getByRole('group'), '42');
  await step('RUN cat').locator('summary').click();
  await sees(step('RUN cat'), 'copied in');

  async function again(last: string) {
    await press(page, 'Edit and build again');
    expect(await dialog.getByLabel('Dockerfile').inputValue()).toContain('RUN cat /note.txt');
    await dialog.getByLabel('Dockerfile').fill(dockerfile(last));
    await choose();
    await press(dialog, 'Build');
  }
  // What was typed outlives a reload, and is stored encrypted.
  await page.reload();
  expect(await page.evaluate('JSON.stringify(sessionStorage)')).not.toContain('note.txt');
  await again('true');
  await stateIs(page, 'succeeded');
  await sees(step('RUN cat'), 'cached');
  await sees(page.locator('.facts'), 'app@1');

  await again('echo $((7 * 8)); sleep 600');
  await press(page.getByRole('dialog', { name: 'Add a version to app?' }), 'Add a version');
  await sees(step('sleep 600').getByRole('group', { name: /^Output/ }), '56');
  await sees(step('sleep 600'), 'running');
  await ask(page, 'Cancel build', 'Cancel build');
  await sees(step('sleep 600'), 'cancelled');
  expect(`${(await downloaded(page, 'Download the log')).bytes}`).toContain('\n56\n');
  await ask(page, 'Look inside', 'Create', { Name: 'inside' });
  await heading(page, 'inside').waitFor();
  await using inside = await server.client.boxes.get('inside');
  expect(await inside.files.readText('/note.txt')).toBe('copied in');
});

test("a build takes a folder's Dockerfile and files, less what is ignored or secret", async () => {
  using folder = folderWith({
    Dockerfile: 'FROM host\nCOPY . /app\n',
    '.dockerignore': '\uFEFF**/*.log\r\n./out/\r\n!out/kept\r\n',
    ...Object.fromEntries(
      ['src/a.js', 'src/a.log', 'out/b', 'out/kept', '.git/config', '.env'].map((path) => [path, 'x']),
    ),
    'src/deploy': PRIVATE_KEY,
  });
  const page = await visit('/builds');
  await press(page, 'New build');
  const dialog = page.getByRole('dialog');
  await dialog.getByLabel('Environment').fill('whole');
  await dialog.getByLabel('Folder').setInputFiles(folder.dir);
  await expect.poll(() => dialog.getByLabel('Dockerfile').inputValue()).toContain('COPY . /app');
  await press(dialog, 'Build');
  await sees(page, /were left out: (\.env, src\/deploy|src\/deploy, \.env)$/);
  await stateIs(page, 'succeeded');
  const box = await server.box({ environment: 'whole' });
  const { stdout } = await box.exec('cd /app; find . -type f | LC_ALL=C sort');
  expect(stdout).toBe('./.dockerignore\n./Dockerfile\n./out/kept\n./src/a.js\n');
});

test('installing a recipe starts its build', async () => {
  const page = await visit('/builds');
  await press(page, 'Install a recipe');
  const dialog = page.getByRole('dialog');
  await dialog.getByLabel('Recipe').selectOption('desktop');
  await sees(dialog, /It downloads about \d/);
  // A base that is here and has no programs, so that nothing is downloaded.
  using empty = folderWith({ nothing: '' });
  await server.client.builds.run({ name: 'bare', dockerfile: 'FROM scratch\nCOPY nothing /', dir: empty.dir });
  await server.client.environments.export('bare', join(empty.dir, 'bare.tar'));
  await server.client.images.import(join(empty.dir, 'bare.tar'), { name: 'bare' });
  await dialog.getByLabel('Base image').fill('bare');
  await press(dialog, 'Install');
  await heading(page, 'desktop').waitFor();
  await sees(page.locator('.build-steps'), /^RUN/);
  await stateIs(page, 'failed');
});

test('a skill is imported from a folder without its credentials, and from an archive of several', async () => {
  const manifest = (name) => `---\nname: ${name}\ndescription: Says ${name}.\n---\n`;
  using folder = folderWith({
    'one/SKILL.md': manifest('one'),
    'one/run': '#!/bin/sh\necho hi',
    'one/.env': 'KEY=x',
    'one/deploy': PRIVATE_KEY,
    'two/SKILL.md': manifest('two'),
  });
  const page = await visit('/skills', { expected: /404/ });
  const dialog = page.getByRole('dialog', { name: 'Import a skill' });
  await press(page, 'Import a skill');
  await dialog.getByLabel('Folder').setInputFiles(join(folder.dir, 'one'));
  await dialog.getByText('In place of').click();
  await dialog.getByLabel('Entry').fill('./run');
  await press(dialog, 'Import');
  await heading(page, 'one').waitFor();
  await sees(page, /were left out: (\.env, deploy|deploy, \.env)/);
  expect((await server.client.skills.files('one')).items).toMatchObject([
    { path: 'SKILL.md' },
    { path: 'run', executable: true },
  ]);

  await follow(page, 'Skills');
  await press(page, 'Import a skill');
  await dialog.getByLabel('From').selectOption('An archive');
  const buffer = execFileSync('tar', ['-cz', 'one/SKILL.md', 'two'], { cwd: folder.dir });
  await dialog.getByLabel('Archive').setInputFiles({ name: 'both.tar.gz', buffer, mimeType: 'application/gzip' });
  await press(dialog, 'Import');
  await sees(dialog.getByRole('alert'), 'It holds 2 skills.');
  await press(dialog, 'Import');
  await press(page.getByRole('dialog', { name: 'Update one?' }), 'Cancel');
  expect((await server.client.skills.revisions('one')).items).toHaveLength(1);
  await dialog.getByLabel('Skill', { exact: true }).selectOption('two');
  await press(dialog, 'Import');
  await heading(page, 'two').waitFor();
});

test("one dialog makes the first workspace and its terminal, and stores an agent's credential", async () => {
  const page = await visit('/terminals', { expected: /422/ });
  const dialog = page.getByRole('dialog', { name: 'New terminal' });
  await page.getByRole('button', { name: 'New terminal' }).first().click();
  await dialog.getByLabel('ANTHROPIC_API_KEY').waitFor();
  await dialog.getByLabel('Program').selectOption('bash');
  await dialog.getByLabel('Workspace').fill('shop');
  await dialog.getByLabel('Task').fill('echo $((6 * 7))');
  await press(dialog, 'Start');
  await sees(page.locator('.terminal-preview'), /^42$/m);

  // An image with a stand-in for the agent, which shows what it was given.
  const dockerfile = String.raw`FROM host
    RUN printf '#!/bin/sh\necho "key: $ANTHROPIC_API_KEY"' >/usr/local/bin/claude && chmod +x /usr/local/bin/claude`;
  await server.client.builds.run({ name: 'agent', dockerfile });
  await server.client.workspaces.create({ name: 'agent', environment: 'agent' });
  await follow(page, 'Terminals');
  await press(page, 'New terminal in agent');
  await dialog.getByLabel('ANTHROPIC_API_KEY').fill('not a real one');
  await press(dialog, 'Start');
  await sees(page.locator('.terminal-preview.whole'), 'key: sandpen-placeholder-');
  expect((await server.client.vault.list()).items).toMatchObject([
    { name: 'ANTHROPIC_API_KEY', hosts: ['api.anthropic.com'], plain: false },
  ]);
});

test('a git repo is imported as a skill, and cloned for a new terminal', async () => {
  using root = folderWith({ 'tools/SKILL.md': '---\nname: fetched\ndescription: From afar.\n---\n' });
  const commit = 'git init -qb main; git add .; git -c user.name=t -c user.email=t@example.com commit -qm first';
  execFileSync('sh', ['-ec', `cd tools; ${commit}; git clone -q --bare . ../tools.git`], { cwd: root.dir });
  const { port } = await internet.https(gitOverHttp(root.dir, () => true));
  const url = `https://git.example.test:${port}/tools.git`;

  const page = await visit('/skills', { expected: /404/ });
  const dialog = page.getByRole('dialog');
  await press(page, 'Import a skill');
  await dialog.getByLabel('From').selectOption('A git repo or a URL');
  await dialog.getByLabel('URL', { exact: true }).fill(url);
  await dialog.getByText('In place of').click();
  await dialog.getByLabel('Entry').fill('cat');
  await press(dialog, 'Import');
  await heading(page, 'fetched').waitFor();
  await sees(page.locator('.facts'), url);

  await server.client.workspaces.create({ name: 'cloning' });
  await follow(page, 'Terminals');
  await press(page, 'New terminal');
  await dialog.getByLabel('Program').selectOption('bash');
  await dialog.getByLabel('Folder').fill('cloning');
  await dialog.getByLabel('Repo to clone').fill(url);
  await dialog.getByLabel('Task').fill('grep description SKILL.md');
  await press(dialog, 'Start');
  await sees(page.locator('.terminal-preview.whole'), 'description: From afar.');
});
