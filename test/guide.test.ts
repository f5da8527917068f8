/** @module-tag slow */
import { mkdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { SESSION_STATES } from '../src/api/states.js';
import { succeed } from './support/processes.js';
import { useServer } from './support/server.js';

const server = useServer();
const guide = async () => (await server.http('GET', '/sandpen-skill.md', { key: '' })).text;

test('the guide is a valid SKILL.md, which starts with the install line and covers each state', async () => {
  const [before, front, body] = (await guide()).split(/^---\n/m);
  const { name, description, ...rest } = parse(front);
  expect([before, name, rest]).toEqual(['', 'sandpen', {}]);
  expect(description).toMatch(/^[^<>]{1,1024}$/);
  expect(body.trim().split('\n')[1]).toBe(`npm install -g ${server.url}/sandpen.tgz`);
  for (const state of SESSION_STATES) expect(body).toContain(`| \`${state}\` |`);
});

test("an agent with only a token can run all of the guide's commands", async () => {
  const text = await guide();
  const script = [...text.matchAll(/^```sh\n(.*?)^```$/gms)].map(([, block]) => block).join('');
  const HOME = join(server.folder, 'agent');
  mkdirSync(HOME);
  const { token } = await server.client.tokens.create({ scopes: ['sessions:write'] });
  const npm = {
    npm_config_prefix: HOME,
    npm_config_registry: 'http://127.0.0.1:1',
    npm_config_audit: 'false',
    npm_config_update_notifier: 'false',
  };
  const env = { HOME, PATH: `${HOME}/bin:${process.env.PATH}`, TOKEN: token, ...npm };

  const output = await succeed(['bash', '-euo', 'pipefail', '-c', script], { cwd: HOME, env });
  expect(output).toContain('"stdout":"finished\\n"');
  expect(readFileSync(join(HOME, 'note.txt'), 'utf8')).toBe('hello\n');
  for (const agent of ['.claude', '.codex'])
    expect(readFileSync(join(HOME, agent, 'skills/sandpen/SKILL.md'), 'utf8')).toBe(text);
  expect((await server.client.sessions.list()).items).toMatchObject([{ client_id: 'my-task', state: 'completed' }]);
  expect((await server.client.boxes.list()).items).toEqual([]);
});
