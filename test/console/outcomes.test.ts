/** @module-tag full */
import { describe, expect, test } from 'vitest';
import { buildImage, ociArchive } from '../support/images.js';
import { useServer } from '../support/server.js';
import { skillsOn } from '../support/skills.js';
import { dispatchOn } from '../support/terminals.js';
import { useInternet } from '../support/upstream.js';
import { ask, delay, follow, heading, inspect, press, row, sees, stateIs, typeLine, useConsole } from './support.js';

const internet = useInternet();
const server = useServer(internet.flags, internet.env);
const skills = skillsOn(server);
const { workspace } = dispatchOn(server);
const { visit, newPage } = useConsole(server);

const file = (name: string, buffer = Buffer.from(name)) => ({ name, buffer, mimeType: 'application/octet-stream' });
const screenOf = async (name: string) => (await server.client.terminals.screen(name)).content;

async function shell(name: string, task?: string) {
  const place = await workspace();
  await server.client.terminals.create({ type: 'bash', dir: place.name, name, task });
  return place;
}

describe('a terminal', () => {
  test("shows the files that its workspace's repo does not track, apart from those that it does", async () => {
    const task =
      'echo 1 >app.py; echo 2 >"[a] b.py"; echo 3 >new.md; mkdir node_modules; touch node_modules/x data/repos/y';
    await shell('writer', task);
    await server.client.terminals.wait('writer');
    const page = await visit('/terminals/writer/changes');
    const untracked = page.getByRole('region', { name: 'Not tracked' });
    await untracked.waitFor();
    expect(await untracked.locator('summary code').allInnerTexts()).toEqual(['[a] b.py', 'app.py']);
    await sees(page, 'new.md');
    await inspect(page, 'untracked');
  });

  test('does not blame an older command for one that failed at the keyboard, or was typed ahead', async () => {
    const { write } = await shell('blamed', 'echo older');
    const page = await visit('/terminals/blamed/keyboard');
    await sees(page.locator('.page-head'), 'echo older');
    await sees(page.locator('.xterm-rows'), '$');
    await typeLine(page, 'false');
    await stateIs(page, 'error');
    expect(await page.locator('.page-head').innerText()).not.toContain('older');

    const { terminals } = server.client;
    await terminals.send('blamed', { text: 'until [ -e go ]; do sleep 0.1; done' });
    await terminals.send('blamed', { text: '(exit 3)' });
    write('go', '');
    expect(await terminals.wait('blamed')).toMatchObject({ exit_code: 3, title: '' });
  });

  test('runs a sent line alone, when another is half typed', async () => {
    await shell('half');
    await server.client.terminals.send('half', { text: 'echo unfinished ', enter: false });
    const page = await visit('/terminals/half');
    await page.getByLabel('Send to half').fill('echo $((6 * 7))');
    await press(page, 'Send');
    await expect.poll(() => screenOf('half')).toMatch(/^42$/m);
  });

  test('is interrupted with no new task', async () => {
    await shell('endless', 'while true; do sleep 1; done');
    const page = await visit('/terminals/endless');
    await ask(page, 'Interrupt', 'Interrupt');
    await stateIs(page, 'idle');
    await server.client.terminals.send('endless', { text: 'echo $((6 * 7))' });
    await expect.poll(() => screenOf('endless')).toMatch(/^42$/m);
  });
});

describe('a dialog that is left while it works', () => {
  test('reports its failure, and leads back to the filled form', async () => {
    const page = await visit('/boxes', { expected: /400/ });
    const release = await delay(page, '**/v1/boxes');
    const dialog = await ask(page, 'New box', 'Create', { Name: 'kept', 'Allowed hosts': 'no!host' });
    await press(dialog, 'Hide');
    await follow(page, 'Vault');
    release();
    await sees(page.locator('.toast'), 'New box: failed.');
    await inspect(page, 'hidden-failure');
    await press(page, 'Back to the form');
    expect(await dialog.getByLabel('Name').inputValue()).toBe('kept');
    expect(await dialog.getByRole('alert').innerText()).toMatch(/^Allowed hosts: "no!host" is not a host.*$/);
  });

  test('keeps a key that is shown only once', async () => {
    const page = await visit('/access');
    const release = await delay(page, '**/v1/keys');
    await press(await ask(page, 'New key', 'Create'), 'Hide');
    await page.getByRole('dialog').waitFor({ state: 'hidden' });
    release();
    await press(page, 'Show');
    await sees(page.getByRole('dialog'), /^sp_/);
  });

  test('holds up no other view, and takes nobody away from one', async () => {
    const box = await server.box({ name: 'slow' });
    const page = await visit(`/boxes/${box.id}`, { expected: /404/ });
    await stateIs(page, 'running');
    const release = await delay(page, `**/v1/boxes/${box.id}`);
    await press(await ask(page, 'Delete', 'Delete'), 'Hide');
    await follow(page, 'Images');
    await sees(page, 'built-in');
    release();
    await sees(page, 'Deleted slow.');
    expect(page.url()).toMatch(/images$/);
  });

  test('ends a pull', async () => {
    const { port, sockets } = await internet.https(() => {});
    const page = await visit('/images');
    const dialog = await ask(page, 'Pull', 'Pull', { Reference: `images.example.test:${port}/app` });
    await expect.poll(() => sockets.size).toBe(1);
    await press(dialog, 'Cancel');
    await expect.poll(() => [...sockets].every(({ destroyed }) => destroyed)).toBe(true);
  });
});

describe('in a box', () => {
  test('a shell whose tab was closed is offered, and can be attached', async () => {
    const box = await server.box();
    const first = await visit(`/boxes/${box.id}/terminal`);
    await typeLine(first, 'kept=42; echo "[$kept]"');
    await sees(first, '[42]');
    const page = await first.context().newPage();
    await first.close();
    await page.goto(first.url());
    await press(page, 'Attach');
    await sees(page, '[42]');
    await typeLine(page, 'echo "($kept)"');
    await sees(page, '(42)');
    await press(page, 'New shell');
    await sees(page, '1 other shell');
    await inspect(page, 'shells');
  });

  test('each file of an upload has its outcome', async () => {
    const box = await server.box();
    await box.exec('mkdir taken; echo old >old.txt');
    const page = await visit(`/boxes/${box.id}/files`);
    await row(page, 'taken').waitFor();
    await page.locator('input[type=file]').setInputFiles([file('taken'), file('old.txt'), file('last.txt')]);
    await press(page.getByRole('dialog'), 'Cancel');
    await sees(page, 'Uploaded 1 of 3 files.');
    expect(await page.locator('.toast li').allInnerTexts()).toEqual([
      'taken: Failed. There is a folder of that name.',
      'old.txt: Skipped.',
      'last.txt: Uploaded.',
    ]);
    expect((await box.exec('cat old.txt last.txt')).stdout).toBe('old\nlast.txt');
    await inspect(page, 'uploads');
  });

  test('typing keeps it awake, the editor outlives a pause, and Ctrl+S saves', async () => {
    const box = await server.box({ idle_timeout: 4 });
    await box.files.write('a.txt', '');
    // On a busy machine, the page can take longer to load than the box takes to pause.
    const holding = await box.spawn(['sleep', '600']);
    const page = await visit(`/boxes/${box.id}/files?path=/workspace/a.txt`);
    await page.getByRole('textbox').click();
    await holding.kill();
    await page.getByRole('textbox').pressSequentially('x'.repeat(20), { delay: 300 });
    expect((await box.refresh()).info.state).toBe('running');
    await stateIs(page, 'paused');
    await page.keyboard.type('y');
    await inspect(page, 'editor-asleep');
    await page.keyboard.press('Control+s');
    await sees(page, 'Saved.');
    expect(await box.files.readText('a.txt')).toBe(`${'x'.repeat(20)}y`);
  });

  test("the host's disk reads as it does on the overview", async () => {
    const box = await server.box();
    const page = await visit('/');
    const free = async () => {
      const meter = page.locator('.meter', { hasText: /^Disk/ });
      return Number.parseFloat(await meter.getByText('free of').innerText());
    };
    const onOverview = await free();
    await page.goto(`${server.url}/console/boxes/${box.id}`);
    expect(Math.abs((await free()) - onOverview)).toBeLessThan(2);
  });
});

test('New box says what an environment reaches, and reads variables as a .env file', async () => {
  await (await server.box({ allow: ['npm.example.test'] })).promote({ name: 'reaching' });
  const page = await visit('/environments');
  await press(page, 'New box from reaching');
  const dialog = page.getByRole('dialog');
  await sees(dialog, 'From reaching, it also reaches npm.example.test.');
  await dialog.getByText('More settings').click();
  await dialog.getByLabel('Name', { exact: true }).fill('quoted');
  await dialog.getByLabel('Variables').fill('# pasted\nexport A="q r"\nB=\'$x\'');
  await press(dialog, 'Create');
  await stateIs(page, 'running');
  expect((await (await server.client.boxes.get('quoted')).exec('echo "$A|$B"')).stdout).toBe('q r|$x\n');
});

describe('what is affected is named, and the person asked', () => {
  test('before a secret is deleted', async () => {
    await server.client.vault.set('USED', { value: 'v', hosts: ['a.example.test'] });
    await server.box({ name: 'holder', secrets: ['USED'] });
    const page = await visit('/vault', { colorScheme: 'dark', viewport: { width: 375, height: 740 } });
    await press(page, 'Delete USED');
    await sees(page.getByRole('dialog'), 'box holder');
    await inspect(page, 'secret-uses');
  });

  test("before an environment's name is used again", async () => {
    const box = await server.box();
    await box.promote({ name: 'shared' });
    const { name } = await workspace({ environment: 'shared' });
    const page = await visit(`/boxes/${box.id}`);
    await ask(page, 'Promote', 'Promote', { Environment: 'shared' });
    const question = page.getByRole('dialog', { name: 'Add a version to shared?' });
    await sees(question, `workspace ${name}`);
    await inspect(page, 'environment-uses');
    await press(question, 'Cancel');
    await question.waitFor({ state: 'detached' });
    expect((await server.client.environments.get('shared')).version).toBe(1);
    await press(page.getByRole('dialog'), 'Promote');
    await press(question, 'Add a version');
    await sees(page, 'to shared@2.');
  });

  test("before an image's name is used again, in any spelling", async () => {
    const archiveOf = async (content: string) => ociArchive(await buildImage([[{ name: 'file', content }]]));
    const { digest } = await server.client.images.import(await archiveOf('old'), { name: 'own' });
    const stored = async () => (await server.client.images.list({ name: 'own' })).items[0].digest;
    const page = await visit('/images');
    await press(page, 'Import');
    await page.getByLabel('Archive').setInputFiles(file('new.tar', await archiveOf('new')));
    await page.getByLabel('Name').fill('own:latest');
    await press(page.getByRole('dialog'), 'Import');
    await heading(page, 'Replace own?').waitFor();
    expect(await stored()).toBe(digest);
    await press(page, 'Replace');
    await expect.poll(stored).not.toBe(digest);
  });
});

test("the audit log shows keys by label, has filters, and marks a helper box's work", async () => {
  await shell('watched');
  const { key } = await server.client.keys.create({ name: 'the reader', scopes: ['terminals:read'] });
  const reader = await visit('/terminals/watched/changes', { client: server.clientWith(key) });
  await sees(reader, 'AGENTS.md');

  const page = await visit('/access/audit');
  const actions = () => page.locator('tbody b').allInnerTexts();
  await page.getByLabel('Key', { exact: true }).selectOption({ label: 'the reader' });
  await expect.poll(actions).toEqual(['console.sign_in']);
  await sees(row(page, 'console.sign_in'), 'the reader');
  await page.getByLabel('Show internal work').check();
  await page.getByLabel('Part of an action').fill('BOX.');
  await expect.poll(async () => [...new Set(await actions())]).toEqual(['box.create']);
  await sees(row(page, 'box.create').first(), 'internal');
  await inspect(page, 'audit-filtered');
});

test('the owner stays the default after running the enrolment lines, and the console says who is signed in', async () => {
  const page = await visit('/access');
  const dialog = await ask(page, 'New bootstrap token', 'Create', { Label: 'enrolled' });
  const line = (await dialog.locator('.snippet code').innerText()).split('\n').at(-1);
  expect((await server.cli(line.split(' ').slice(1))).stderr).toContain('Use it with --profile agent.');
  for (const [flags, name] of [
    [[], 'owner'],
    [['--profile', 'agent'], 'enrolled'],
  ] as const) {
    const other = await newPage();
    await other.goto((await server.json([...flags, 'console'])).link);
    await sees(other.locator('.account'), name);
  }
});

test("a long command is seen to its end, in a timeline and in a box's commands", async () => {
  const session = await server.client.sessions.connect({ client_id: 'wordy' });
  const { id } = await session.exec(`true ${'word '.repeat(40)}end`);
  const page = await visit(`/sessions/${session.id}`, { viewport: { width: 375, height: 740 } });
  const isWhole = (selector: string) =>
    page
      .locator(selector)
      .evaluate((code) => code.scrollWidth <= code.clientWidth && code.scrollHeight <= code.clientHeight);
  expect(await isWhole('.timeline summary code')).toBe(true);
  await inspect(page, 'long-command');
  await page.goto(`${server.url}/console/boxes/${session.info.box_id}/commands/${id}`);
  expect(await isWhole('h2 code')).toBe(true);
});

describe('skills', () => {
  test('a failed pipeline is edited and run again, with the parameters of steps that it never reached', async () => {
    await skills.add('pick', { entry: 'grep {param.word}' });
    const steps = ['o', 'absent', 't'].map((word) => ({ skill: 'pick', params: { word } }));
    const { id } = await server.client.sandbox.pipelines.start({ steps, input_key: await skills.put('one\ntwo\n') });
    const page = await visit(`/runs/pipelines/${id}`);
    await follow(page, 'Edit and run again');
    const words = page.getByLabel('word');
    await expect.poll(() => words.evaluateAll((all) => all.map(({ value }) => value))).toEqual(['o', 'absent', 't']);
    await words.nth(1).fill('w');
    await press(page, 'Start');
    await sees(page.getByRole('group', { name: 'Contents' }), /^two\s*$/);

    await follow(page, 'pick');
    await ask(page, 'Run again', 'Run', { word: 'n' });
    await sees(page.getByRole('group', { name: 'Contents' }), /^one\s*$/);
  });

  test('an input is found among 200 objects, by its name and date', async () => {
    await skills.add('copy', { entry: 'cat' });
    const key = await skills.put('the oldest', '50%_Report.txt');
    await Promise.all(Array.from({ length: 200 }, (_, at) => skills.put('', `500 report ${at}.txt`)));
    const page = await visit('/skills/copy');
    await press(page, 'Run');
    await page.getByLabel('Search storage').fill('0%_rep');
    await sees(page, 'has 1 stored file.');
    expect(await page.locator(`option[value="${key}"]`).innerText()).toContain(`${new Date().getFullYear()}`);
    await page.getByLabel('Input', { exact: true }).selectOption(key);
    await page.getByLabel('Search storage').fill('something else');
    await press(page.getByRole('dialog'), 'Run');
    await sees(page, 'the oldest');

    await follow(page, 'Storage');
    await page.getByLabel('Search by name').pressSequentially('50%');
    await expect.poll(() => page.locator('tbody b').allInnerTexts()).toEqual(['50%_Report.txt']);
  });

  test('an odd address gets plain words, and a key that only reads gets no dead control', async () => {
    await skills.add('shown', { entry: 'cat' });
    const box = await server.box();
    const { key } = await server.client.keys.create({ scopes: ['skills:read', 'boxes:read'] });
    const page = await visit('/skills/100%25', { client: server.clientWith(key), expected: /404/ });
    await sees(page.getByRole('alert'), /There is no skill.*100%/);
    await page.goto(`${server.url}/console/runs/pipelines/new`);
    await sees(page, 'Starting a pipeline needs the scope skills:write');
    await page.goto(`${server.url}/console/boxes/${box.id}/ports/8000`);
    await sees(page, 'A preview needs the scope boxes:write');
    expect(await page.locator('main').getByRole('button').count()).toBe(0);
  });
});
