import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { launch, processesWith, succeed, uniqueSeconds } from './support/processes.js';
import { CLI, useServer } from './support/server.js';

const server = useServer();
const boxes = async () => (await server.client.boxes.list()).items;
const hasTmux = (await launch(['sh', '-c', 'command -v tmux']).done).code === 0;

test('run keeps the streams apart, returns the code and leaves no box', async () => {
  const result = await server.cli(['run', '--', 'sh', '-c', 'echo out; echo err >&2; exit 42']);
  expect([result.stdout, result.stderr, result.code, await boxes()]).toEqual(['out\n', 'err\n', 42, []]);
});

test('run takes a folder, variables, and a file of them as Windows saves it', async () => {
  mkdirSync(join(server.folder, 'project/sub'), { recursive: true });
  writeFileSync(join(server.folder, 'project/sub/show'), 'printf "%s|" "$A" "$B" "$C" "$D"', { mode: 0o755 });
  writeFileSync(join(server.folder, 'vars'), '\uFEFF# note\r\nexport A="a b"\r\nB=b # why\r\nC=lost\r\n');
  const args = [
    'run',
    '--upload',
    'project',
    '--cwd',
    'sub',
    '--env-file',
    'vars',
    '-e',
    'C=x=y',
    '-e',
    'D',
    '--',
    'sh',
    'show',
  ];
  expect((await server.cli(args, { env: { D: 'ours' } })).stdout).toBe('a b|b|x=y|ours|');
});

test('--json works on either side of the subcommand, and not after --', async () => {
  for (const args of [
    ['--json', 'run'],
    ['run', '--json'],
  ]) {
    const { stdout, code } = await server.cli([...args, '--', 'sh', '-c', 'echo $0; exit 2', '--json']);
    expect([code, JSON.parse(stdout)]).toMatchObject([2, { stdout: '--json\n', exit_code: 2, truncated: false }]);
  }
});

test.each([
  [['run', '--timeout', '0.2', '--', 'sleep', '60'], 124, 'timed out'],
  [['run', '--', 'nothing'], 127, 'command not found'],
  [['run', '--memory', 'lots', '--', 'true'], 125, '--memory'],
  [['run', '--upload', 'missing', '--', 'true'], 125, 'missing does not exist'],
  [['run', '--env-file', 'missing', '--', 'true'], 125, 'missing does not exist'],
  [['run', 'ls', '-l'], 125, 'Put -- before'],
  [['box', 'exec', 'nobody', '--', 'true'], 125, 'no box "nobody"'],
  [['box', 'get', 'nobody'], 4, 'sandpen box list'],
  [['box', 'get', ''], 4, 'no box'],
  [['box', 'frobnicate'], 2, 'unknown command'],
  [['box', 'create', '--idle-timeout', 'soon'], 2, 'not a duration'],
  [['key', 'create', '--scope', 'all'], 2, 'sessions:read'],
  [['session', 'get'], 4, 'session connect'],
  [['--profile', 'nobody', 'box', 'list'], 4, 'no profile'],
  [['init'], 2, '--yes'],
])('%j exits %i, and says why on stderr', async (args, code, cause) => {
  expect(await server.cli(args)).toMatchObject({ code, stdout: '', stderr: expect.stringContaining(cause) });
  expect(await boxes()).toEqual([]);
});

test('a wrong key exits 3, and a server that is not there 7', async () => {
  const env = { SANDPEN_API_URL: server.url, SANDPEN_API_KEY: 'sp_wrong' };
  expect((await server.cli(['box', 'list'], { env })).code).toBe(3);
  expect((await server.cli(['box', 'list', '--profile', 'local'], { env })).code).toBe(0);
  expect((await server.cli(['box', 'list'], { env: { ...env, SANDPEN_API_URL: 'http://127.0.0.1:1' } })).code).toBe(7);
});

test('Ctrl+C reaches the command', async () => {
  const client = server.spawn(['run', '--', 'bash', '-c', "trap 'echo caught; exit 9' INT; echo ready; sleep 60"]);
  await client.printed('ready');
  client.child.kill('SIGINT');
  expect([await client.done, await boxes()]).toMatchObject([{ stdout: 'ready\ncaught\n', code: 9 }, []]);
});

test('a throwaway box goes away when its client is killed', { tags: 'slow' }, async () => {
  const seconds = uniqueSeconds();
  const client = server.spawn(['run', '--', 'sh', '-c', `echo ready; sleep ${seconds}`]);
  await client.printed('ready');
  client.child.kill('SIGKILL');
  await expect.poll(boxes).toEqual([]);
  await expect.poll(() => processesWith(seconds)).toEqual([]);
});

test('a reader that leaves ends the command', async () => {
  const script = 'set -o pipefail; "$@" run -- yes | head -1; echo $?';
  expect(await succeed(['bash', '-c', script, 'bash', ...CLI], { env: server.env })).toBe('y\n141\n');
});

test('a detached command can be listed, followed and killed', async () => {
  await server.box({ name: 'busy' });
  const { id } = await server.json(['box', 'exec', 'busy', '--detach', '--', 'sh', '-c', 'echo begun; sleep 600']);
  const follower = server.spawn(['box', 'logs', 'busy', id, '--follow']);
  await follower.printed('begun');
  expect((await server.cli(['box', 'ps', 'busy'])).stdout).toMatch(new RegExp(`${id} +running .*sleep 600`));
  expect((await server.json(['box', 'kill', 'busy', id])).exit_code).toBe(137);
  expect(await follower.done).toMatchObject({ code: 0, stdout: 'begun\n' });
});

test("a file's name cannot steer the terminal", async () => {
  const box = await server.box();
  await box.files.write('\x1b[2Jgone', '');
  expect((await server.cli(['box', 'ls', box.id])).stdout).toContain('\\u001b[2Jgone');
});

test('doctor starts a real box, and removes it', async () => {
  const { ok, checks } = await server.json(['doctor']);
  expect([ok, checks.map(({ name }) => name), await boxes()]).toEqual([
    true,
    ['host', 'server', 'limits', 'bundle', 'box', 'tools'],
    [],
  ]);
});

test('at a real terminal, a shell follows a resize, and a long copy shows a bar', async ({ skip }) => {
  skip(!hasTmux, 'tmux is not installed');
  const tmux = (...args: string[]) =>
    succeed(['tmux', '-S', join(server.folder, 'tmux'), ...args], { env: { ...server.env, LANG: 'C.UTF-8' } });
  const screen = () => expect.poll(() => tmux('capture-pane', '-p', '-J'));
  const type = (line: string) => tmux('send-keys', line, 'Enter');
  await server.box({ name: 'shell' });
  await tmux('new-session', '-d', '-x', '100', '-y', '40', 'sh');
  onTestFinished(async () => void (await tmux('kill-server')));

  await type(`${CLI.join(' ')} box exec shell -it -- bash; echo "code $?"`);
  await screen().toContain('user@sandpen:/workspace$');
  await tmux('resize-window', '-x', '90', '-y', '30');
  await expect
    .poll(() => type('stty size').then(() => tmux('capture-pane', '-p')), { interval: 200 })
    .toContain('30 90');
  await type('exit 4');
  await screen().toContain('code 4');

  await type(`while echo x; do sleep 0.1; done | ${CLI.join(' ')} box cp /dev/stdin shell:slow`);
  await screen().toMatch(/\d+B {2}\d+B\/s/);
});
