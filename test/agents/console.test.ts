/** @module-tag full */
import { existsSync } from 'node:fs';
import { expect, inject, test } from 'vitest';
import { axeFindings, follow, press, sees, useConsole } from '../console/support.js';
import { mockModel } from '../support/models.js';
import { useServer } from '../support/server.js';
import { useInternet } from '../support/upstream.js';

const internet = useInternet();
const server = useServer(internet.flags, { ...internet.env, PATH: `${inject('agents')}:/usr/bin` });
const { visit } = useConsole(server);

test("a person answers Claude Code's question in the console, and gives it its next task", async ({ skip }) => {
  skip(existsSync('/usr/bin/claude'), "the host's own copy would come first, with the image");
  const { vault, workspaces, terminals } = server.client;
  const host = `model.example.test:${(await internet.https(mockModel().listener)).port}`;
  await vault.set('ANTHROPIC_API_KEY', { value: 'dummy', hosts: [host] });
  await workspaces.create({ name: 'shop', env: { ANTHROPIC_BASE_URL: `https://${host}` } });
  await terminals.create({ type: 'claude', dir: 'shop', name: 'restyle', task: 'Restyle the checkout button\n«ask»' });
  expect((await terminals.wait('restyle')).status).toBe('waiting');

  const page = await visit('/');
  await sees(page, 'Which colour?');
  expect(await axeFindings(page)).toEqual([]);
  await press(page, '2');
  await page.getByText('Waiting for you').waitFor({ state: 'detached' });
  await follow(page, 'Terminals');
  await follow(page, 'restyle');
  await sees(page.getByRole('group', { name: 'Screen of' }), /Which colour\?.*Blue/);

  await page.getByLabel('Send to restyle').fill('«next»');
  await press(page, 'Send');
  await sees(page.locator('.prose'), 'Heard: next');

  const screen = page.getByRole('group', { name: 'Screen of' });
  await terminals.send('restyle', { text: '«ask»' });
  await sees(screen, '❯ 1. Red');
  await press(page, '3');
  await sees(screen, '❯ 3.');
  await page.getByLabel('Send to restyle').fill('Teal');
  await press(page, 'Type');
  await sees(screen, 'Teal');
  expect((await terminals.get('restyle')).status).toBe('waiting');
  await press(page, 'Enter');
  await sees(screen, /Which colour\?.*Teal/);
});
