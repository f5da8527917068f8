/** @module-tag full */
import { mkdirSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { connect } from '../support/mcp.js';
import { processesWith, uniqueSeconds } from '../support/processes.js';
import { useServer } from '../support/server.js';

const server = useServer();

describe.each(['stdio', 'http'])('over %s', (via) => {
  test('a task is dispatched, followed up, interrupted and killed', async () => {
    const { name: workspace, path } = await server.client.workspaces.create({ name: `work-${via}` });
    const { call } = await connect(server, { via, setup: { workspace } });
    expect((await call('list_workspaces')).items).toEqual([
      { name: workspace, repos: [], types: expect.arrayContaining(['bash']) },
    ]);
    const first = await call('dispatch_task', { workspace, type: 'bash', dir: 'data', task: 'seq 500 | tee out' });
    expect(first).toMatchObject({ status: 'done', exit_code: 0, screen: expect.stringContaining('499\n500') });
    expect(readFileSync(join(path, 'data/out'), 'utf8')).toMatch(/^1\n.*500\n$/s);
    expect((await call('read_file', { box: first.box_id, path: join(path, 'data/out'), lines: 1 })).text).toBe('1\n');

    const terminal = first.name;
    expect((await call('read_terminal', { terminal })).text).toContain('\n2\n3\n');
    expect(await call('send_task', { terminal, text: 'sleep 600', wait: 1 })).toMatchObject({ status: 'running' });
    await call('send_task', { terminal, text: 'sleep 1; (exit 4)', interrupt: true, wait: 0 });
    expect(await call('wait_task', { terminal })).toMatchObject({ status: 'error', exit_code: 4 });
    expect((await call('list_terminals')).items).toMatchObject([{ name: terminal }]);
    await call('kill_terminal', { terminal });
    expect((await call('list_terminals')).items).toEqual([]);
  });
});

test('cancelling a dispatch kills its terminal', async () => {
  const { name: workspace } = await server.client.workspaces.create({ name: 'brief' });
  const { call } = await connect(server, { setup: { workspace } });
  const [seconds, cancel] = [uniqueSeconds(), new AbortController()];
  const options = { signal: cancel.signal, onprogress: ({ message }) => message === '42' && cancel.abort() };
  const task = `echo $((6 * 7)); sleep ${seconds}`;
  await expect(call('dispatch_task', { workspace, type: 'bash', task }, options)).rejects.toThrow();
  await expect.poll(async () => (await call('list_terminals')).items).toEqual([]);
  await expect.poll(() => processesWith(seconds)).toEqual([]);
});

test('no tool reaches a workspace that the set-up does not name', async () => {
  const given = await server.client.workspaces.create({ name: 'given' });
  const other = await server.client.workspaces.create({ name: 'given-not' });
  mkdirSync(join(other.path, 'canary'));
  symlinkSync(join(other.path, 'canary'), join(given.path, 'link'));
  const { name: terminal, box_id: box } = await server.client.terminals.create({ type: 'bash', dir: other.path });
  const { call, raw, refusal } = await connect(server, { setup: { workspace: given.name } });
  const task = { type: 'bash', task: `touch ${other.path}/canary/touched` };

  for (const [tool, input] of Object.entries({
    dispatch_task: { ...task, workspace: other.name },
    send_task: { terminal, text: task.task },
    wait_task: { terminal },
    read_terminal: { terminal },
    kill_terminal: { terminal },
    run_command: { box, command: task.task },
    list_files: { box, path: other.path },
  }))
    expect(await refusal(tool, input)).toContain('--workspace given-not');
  expect((await call('list_terminals')).items).toEqual([]);
  for (const dir of ['../given-not', other.path])
    expect(await refusal('dispatch_task', { ...task, workspace: given.name, dir })).toContain('outside the workspace');
  await raw('dispatch_task', { ...task, workspace: given.name, dir: 'link' });
  expect(readdirSync(join(other.path, 'canary'))).toEqual([]);
  expect(await (await connect(server)).refusal('list_workspaces')).toContain('--workspace NAME');
});
