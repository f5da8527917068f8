import type { Page, Route } from 'playwright-core';
import { expect, test } from 'vitest';
import { useServer } from '../support/server.js';
import { useInternet } from '../support/upstream.js';
import { ask, delay, follow, heading, press, sees, useConsole } from './support.js';

const internet = useInternet();
const server = useServer();
const { visit, newPage } = useConsole(server);
const full = { tags: 'full' };

const storedIn = (page: Page) => page.evaluate<string>('JSON.stringify([localStorage, sessionStorage])');
const editor = (page: Page, number: number) => page.getByRole('textbox', { name: `Cell ${number}`, exact: true });
const outputOf = (page: Page, number: number) =>
  page
    .locator('.cell')
    .nth(number - 1)
    .locator('.outputs');

async function run(page: Page, number: number, code: string) {
  await editor(page, number).fill(code);
  await editor(page, number).press('Shift+Enter');
  return outputOf(page, number);
}

test('cells share their variables, and show tables, charts and errors', full, async () => {
  const box = await server.box();
  const page = await visit(`/boxes/${box.id}/notebook`);
  await run(
    page,
    1,
    "import pandas as pd\nsales = pd.DataFrame({'town': ['Oslo', 'Lima', 'Oslo'], 'sold': [1, 2, 40]})\nprint('read')",
  );
  const table = (await run(page, 2, "sales.groupby('town').sum()")).locator('iframe');
  const chart = await run(page, 3, "sales.plot(title='Sold');");
  const failure = await run(page, 4, 'sales.nothing');
  await sees(outputOf(page, 1), 'read');
  await sees(table.contentFrame().getByRole('row', { name: 'Oslo' }), '41');
  await expect.poll(async () => (await table.boundingBox()).height).toBeGreaterThan(80);
  await expect
    .poll(() =>
      chart.getByRole('img', { name: 'Chart: Sold' }).evaluate((image: HTMLImageElement) => image.naturalWidth),
    )
    .toBeGreaterThan(100);
  await sees(failure.getByRole('alert'), 'AttributeError');

  await ask(page, 'Restart python', 'Restart');
  await page.getByRole('dialog').waitFor({ state: 'detached' });
  await sees(await run(page, 5, 'sales'), 'NameError');
});

test("a box's HTML and SVG run no script, load nothing and lead nowhere", full, async () => {
  const heard: string[] = [];
  const { port, sockets } = await internet.http(({ url }, response) => response.end(`${heard.push(url)}`));
  const far = `http://127.0.0.1:${port}`;
  const script = `document.body.append('it ran'); fetch('${far}/script')`;
  const html = `<b>shown</b><script>${script}</script><img src="${far}/img" onerror="${script}"><link rel=stylesheet href="${far}/css">
    <link rel=preconnect href="${far}"><meta http-equiv=refresh content="0;url=${far}/refresh"><style>b { background: url(${far}/url) }</style>
    <a href="${far}/link">a link</a><form action="${far}/form"><button>Send</button></form><iframe src="${far}/frame"></iframe>`;
  const svg = `<svg xmlns="http://www.w3.org/2000/svg" width="50" height="50" onload="${script}"><image href="${far}/svg" width="9" height="9"/></svg>`;
  const box = await server.box();
  const page = await visit(`/boxes/${box.id}/notebook`, { expected: /Content Security Policy|sandboxed/ });
  const output = await run(
    page,
    1,
    `from IPython.display import *\ndisplay(HTML(${JSON.stringify(html)}), SVG(${JSON.stringify(svg)}))`,
  );

  const frame = output.locator('iframe').contentFrame();
  await frame.getByText('a link').click();
  await frame.getByRole('button', { name: 'Send' }).click();
  await expect.poll(() => output.locator('img').evaluate((image: HTMLImageElement) => image.naturalWidth)).toBe(50);
  await sees(output, 'scripts, which are not run');
  await page.waitForTimeout(500);
  expect(await frame.getByText('shown').evaluate(() => origin)).toBe('null');
  expect(await frame.locator('body').innerText()).not.toContain('it ran');
  expect([heard, sockets.size]).toEqual([[], 0]);
});

test('code is interrupted, and typed cells outlive another view, a reload, a second tab and their box', async () => {
  const box = await server.box();
  const page = await visit(`/boxes/${box.id}/notebook`, { expected: /404/ });
  await page.getByLabel('Context of cell 1').selectOption('bash');
  const slow = await run(page, 1, 'kept=yes; echo begun; sleep 600');
  await run(page, 2, 'echo "[$kept]"');
  await editor(page, 3).fill('half typed');
  await follow(page, 'Settings');
  await follow(page, 'Notebook');
  await sees(slow, 'begun');
  await press(page, 'Interrupt cell 1');
  await sees(outputOf(page, 2), 'Not run');
  await press(page, 'Run cell 2');
  await sees(outputOf(page, 2), '[yes]');
  await ask(page, 'Delete cell 3', 'Cancel');

  await page.reload();
  const other = await page.context().newPage();
  await other.goto(page.url());
  await editor(other, 1).fill('from the other tab');
  await expect.poll(() => editor(page, 1).inputValue()).toBe('from the other tab');
  expect(await editor(page, 3).inputValue()).toBe('half typed');
  await box.delete();
  await sees(page.locator('.snippet'), /from the other tab.*half typed/s);
});

test('the next person at the browser sees no cell and no draft, however the last sign-in ended', full, async () => {
  const box = await server.box();
  const [first, second] = await Promise.all([1, 2].map(() => server.client.keys.create({ scopes: ['boxes:write'] })));
  const page = await visit(`/boxes/${box.id}/notebook`, {
    client: server.clientWith(first.key),
    expected: /401|net::ERR_/,
  });
  await editor(page, 1).fill('of the first');
  await follow(page, 'Commands');
  await page.getByLabel('Command', { exact: true }).fill('half typed');
  await server.client.keys.revoke(first.id);
  await page.getByLabel('API key').fill(second.key);
  await press(page, 'Sign in');
  expect(await page.getByLabel('Command', { exact: true }).inputValue()).toBe('');
  await follow(page, 'Notebook');
  expect(await editor(page, 1).inputValue()).toBe('');

  await editor(page, 1).fill('of the second');
  const question = await ask(page, 'Sign out', 'Cancel');
  await question.waitFor({ state: 'detached' });
  expect(await editor(page, 1).inputValue()).toBe('of the second');
  await Promise.all([page.waitForEvent('load'), ask(page, 'Sign out', 'Sign out')]);
  await page.getByLabel('API key').waitFor();
  expect(await storedIn(page)).not.toContain(second.id);
});

test('cells that outlive a sign-in are encrypted, and only the same key gets them back', async () => {
  const box = await server.box();
  const [first, second] = await Promise.all([1, 2].map(() => server.client.keys.create({ scopes: ['boxes:write'] })));
  const page = await visit(`/boxes/${box.id}/notebook`, {
    client: server.clientWith(first.key),
    expected: /401|net::ERR_/,
  });
  async function signInAfterExpiry(key: string) {
    await page.context().clearCookies();
    await page.reload();
    await page.getByLabel('API key').fill(key);
    await press(page, 'Sign in');
    return editor(page, 1).inputValue();
  }
  await editor(page, 1).fill('of the first: é 🙂');
  await expect.poll(() => storedIn(page)).toContain(box.id);

  expect(await signInAfterExpiry(second.key)).toBe('');
  expect(await storedIn(page)).not.toContain('of the first');
  // The second key's own secret does not open them either.
  const nameFor = ({ id }) => `sandpen.notebook.${id}.${box.id}`;
  await page.evaluate(([from, to]) => localStorage.setItem(to, localStorage[from]), [first, second].map(nameFor));
  expect(await signInAfterExpiry(second.key)).toBe('');

  expect(await signInAfterExpiry(first.key)).toBe('of the first: é 🙂');
});

test('a key that signs in while the drafts of another are being read sees none of them', async () => {
  const box = await server.box();
  const [first, second] = await Promise.all([1, 2].map(() => server.client.keys.create({ scopes: ['boxes:write'] })));
  const client = server.clientWith(first.key);
  const page = await visit(`/boxes/${box.id}/notebook`, { client, expected: /401|net::ERR_/ });
  await editor(page, 1).fill('of the first');
  await expect.poll(() => storedIn(page)).toContain(box.id);
  await page.context().clearCookies();
  await page.reload();

  const finishSignIn = await delay(page, '**/console/sign-in');
  await page.getByLabel('API key').fill(second.key);
  await press(page, 'Sign in');
  // Meanwhile the first key signs in from another tab. Its secret reaches this one only after the second key's identity.
  async function answerLate(route: Route) {
    const response = await route.fetch({ headers: await route.request().allHeaders() });
    const identified = page.waitForResponse('**/v1/auth/introspect');
    finishSignIn();
    await identified;
    await route.fulfill({ response });
  }
  await page.route('**/console/drafts-secret', answerLate, { times: 1 });
  const other = await page.context().newPage();
  await other.goto((await client.console.link()).link, { waitUntil: 'commit' });
  expect(await editor(page, 1).inputValue()).toBe('');
});

test('nor does a key that signs in from another tab while this one first loads', full, async () => {
  const box = await server.box();
  const [first, second] = await Promise.all([1, 2].map(() => server.client.keys.create({ scopes: ['boxes:write'] })));
  const client = server.clientWith(first.key);
  const page = await visit(`/boxes/${box.id}/notebook`, { client, expected: /401|net::ERR_/ });
  await editor(page, 1).fill('of the first');
  await expect.poll(() => storedIn(page)).toContain(box.id);

  async function answerAfterSignIn(route: Route) {
    const response = await route.fetch({ headers: await route.request().allHeaders() });
    const other = await page.context().newPage();
    await other.goto((await server.clientWith(second.key).console.link()).link);
    await heading(other, 'Overview').waitFor();
    await route.fulfill({ response });
  }
  await page.route('**/console/drafts-secret', answerAfterSignIn, { times: 1 });
  // An event would have the page ask again who is signed in.
  await page.route('**/v1/events*', () => {});
  await page.reload();
  expect(await editor(page, 1).inputValue()).toBe('');
});

test('without TLS, a remote page stores no cells, and says so', full, async () => {
  const box = await server.box();
  const page = await newPage({ expected: /Cross-Origin-Opener-Policy/ });
  await page.goto(`http://sandpen.example.test:${new URL(server.url).port}/console/boxes/${box.id}/notebook`);
  await page.getByLabel('API key').fill(server.key);
  await press(page, 'Sign in');
  await editor(page, 1).fill('in memory');
  await sees(page, 'Without TLS, the browser cannot keep these cells');
  await follow(page, 'Settings');
  await follow(page, 'Notebook');
  expect(await editor(page, 1).inputValue()).toBe('in memory');
  expect(await storedIn(page)).not.toContain(box.id);
});
