import { expect, test } from 'vitest';
import { ignore } from '../src/api/errors.js';
import { useServer } from './support/server.js';
import { skillsOn } from './support/skills.js';

const server = useServer(['--max-runs', '2']);
const { add, put, run } = skillsOn(server);
const sh = (script: string) => ({ entry: `sh -c '${script}'` });
const boxes = async () => (await server.client.boxes.list()).items;
const untilLogged = (id: string, text: string) =>
  expect.poll(async () => (await server.client.sandbox.logs(id)).text).toContain(text);

test('a run gets its input as a file and on stdin, and each parameter as one argument', async () => {
  const script = 'import json, sys\nprint(json.dumps([sys.argv[1:], open(sys.argv[1]).read(), sys.stdin.read()]))';
  const entry = 'python3 show.py {input} {param.text} --n={param.n}';
  const { revision } = await add(
    'show',
    { entry, params: { n: { type: 'integer', default: 3 } } },
    { 'show.py': script },
  );
  const [text, input_key] = [`-x "a b"; $(id) {input}\n$&'`, await put('rows', 'my data.csv')];
  const result = await run('show', { input_key, params: { text } });
  expect(JSON.parse(result.text)).toEqual([['/workspace/input/my data.csv', text, '--n=3'], 'rows', 'rows']);
  expect(result).toMatchObject({ state: 'completed', revision, params: { text, n: 3 }, error: null, exit_code: 0 });
  expect(result.output_sha256).toBe((await server.client.storage.get(result.output_key)).sha256);
  expect(await boxes()).toEqual([]);

  await add('show', sh('echo newer'));
  expect(await server.json(['sandbox', 'rerun', result.id])).toMatchObject({
    revision,
    output_sha256: result.output_sha256,
  });
});

test('what cannot run is refused before there is a run, with the way to mend it', async () => {
  await add('strict', { entry: 'echo {param.limit}', params: { limit: { type: 'integer' } } });
  await add('prose');
  await add('keyed', { entry: 'true', secrets: ['ABSENT'] });
  await add('gives-csv', { entry: 'cat', output_type: 'text/csv' });
  await add('takes-json', { entry: 'cat', input_type: 'application/json' });
  const [{ sandbox }, input_key] = [server.client, await put()];
  const before = await sandbox.list();
  for (const [step, cause] of [
    [{ skill: 'strict', params: { limt: 1 } }, 'has no parameter limt. Its parameters are: limit (integer, required)'],
    [{ skill: 'strict' }, 'needs the parameter limit'],
    [{ skill: 'strict', params: { limit: '1.5' } }, 'takes a whole number'],
    [{ skill: 'nothing' }, 'no skill "nothing"'],
    [{ skill: 'strict@0000' }, 'no revision'],
    [{ skill: 'keyed' }, 'needs the secret ABSENT'],
    [{ skill: 'takes-json' }, 'takes application/json, and would get text/csv from gives-csv'],
  ] as const) {
    await expect(sandbox.pipe({ input_key, steps: [{ skill: 'gives-csv' }, step] })).rejects.toThrow(cause);
  }
  await expect(run('prose')).rejects.toMatchObject({ hint: expect.stringMatching(/--entry.*--agent/) });
  await expect(sandbox.run({ skill: 'gives-csv', input_key, workspace_id: 'x' })).rejects.toThrow('no org');
  expect(await sandbox.list()).toEqual(before);
});

test.each([
  ['an exit code', sh('echo partial; echo the cause >&2; exit 3'), 'failed', /code 3.\n {2}the cause/],
  ['a timeout', { ...sh('sleep 600'), timeout: 0.2 }, 'timed_out', /timed out after 0.2s/],
  ['endless output', { entry: 'yes', max_output: '1K' }, 'failed', /over its limit of 1K/],
  ['a missing output', { entry: 'true', output: 'out.txt' }, 'failed', /left no .*out.txt/],
  [
    'a broken schema',
    { entry: 'echo [1]', output_schema: { items: { type: 'string' } } },
    'failed',
    /\/0 must be string/,
  ],
  ['an undeclared host', { entry: 'curl -sf http://api.example.test' }, 'failed', /--allow api.example.test/],
])('%s never looks like an empty success', async (_, options, state, cause) => {
  await add('failing', options);
  const args = ['sandbox', 'run', 'failing', '--input-key', await put(), '--output-key-only'];
  expect(await server.cli(args)).toMatchObject({
    code: state === 'failed' ? 1 : 6,
    stdout: '',
    stderr: expect.stringMatching(cause),
  });
  expect((await server.client.sandbox.list()).items[0]).toMatchObject({ state, output_key: null });
  expect(await boxes()).toEqual([]);
});

test('a run is held to its memory', async ({ skip }) => {
  skip(!(await server.client.server.status()).enforced.memory, 'this host cannot limit memory');
  await add('greedy', { entry: `python3 -c 'b"x" * 2**29'`, memory: '64M' });
  expect(await run('greedy')).toMatchObject({ state: 'failed', error: expect.stringContaining('out of memory') });
});

test('a file or a folder can be the output, and stdout is then in the logs', async () => {
  await add('filed', { ...sh('echo working; cat > {output}'), output: 'result.md' });
  const filed = await run('filed');
  expect(filed).toMatchObject({ text: 'input', output_key: expect.stringMatching(/\/result\.md$/) });
  expect((await server.cli(['sandbox', 'logs', filed.id])).stdout).toBe('working\n');
  await add('filed', { entry: 'cp {input} {outdir}/page-1.txt', output: '.' });
  expect(await run('filed')).toMatchObject({
    text: expect.stringContaining('page-1.txt'),
    output_key: expect.stringMatching(/tar$/),
  });
});

test('a pipeline stops at a step that fails or gives nothing, and keeps the earlier outputs', async () => {
  await Promise.all([
    add('upper', { entry: 'tr a-z A-Z' }),
    add('fails', { entry: 'false' }),
    add('mute', { entry: 'true' }),
  ]);
  const input_key = await put();
  const pipe = (skills: string[], allow_empty?: boolean) =>
    server.client.sandbox.pipe({ input_key, allow_empty, steps: skills.map((skill) => ({ skill })) });

  const failed = await pipe(['upper', 'fails', 'upper']);
  expect(failed).toMatchObject({
    state: 'failed',
    output_key: null,
    steps: [{ state: 'completed' }, { state: 'failed' }],
  });
  expect(await server.client.storage.readText(failed.steps[0].output_key)).toBe('INPUT');
  expect(await pipe(['mute', 'upper'])).toMatchObject({
    state: 'failed',
    error: expect.stringContaining('--allow-empty'),
  });
  expect((await pipe(['mute', 'upper'], true)).state).toBe('completed');
});

test('runs queue under the limit, and a cancel or a lost box ends one for good', async () => {
  await add('slow', sh('echo begun >&2; sleep 600'));
  const [{ sandbox, skills }, input_key] = [server.client, await put()];
  const start = async () => (await sandbox.start({ skill: 'slow', input_key })).id;
  const [first, second, third, fourth] = [await start(), await start(), await start(), await start()];
  for (const id of [first, second]) await untilLogged(id, 'begun');
  expect((await sandbox.list({ state: 'queued' })).items.map(({ id }) => id)).toEqual([fourth, third]);
  await expect(skills.remove('slow')).rejects.toMatchObject({ code: 'wrong_state' });

  expect(await sandbox.cancel(fourth)).toMatchObject({ state: 'cancelled', started_at: null });
  expect((await sandbox.cancel(first)).state).toBe('cancelled');
  expect((await sandbox.logs(first)).text).toBe('begun\n');
  await untilLogged(third, 'begun');
  const [one, other] = await Promise.all((await boxes()).map(({ id }) => server.client.boxes.get(id)));
  // The run may delete the stopped box before the stop is answered.
  await Promise.all([one.delete(), other.stop().catch(ignore('not_found'))]);
  for (const id of [second, third]) expect((await sandbox.wait(id)).error).toContain('never started twice');
  await expect.poll(boxes).toEqual([]);
});

test("when one org's long runs hold every place, another org's run starts, and none is interrupted", {
  tags: 'slow',
}, async () => {
  await add('slow', sh('sleep 600'));
  const { sandbox } = server.client;
  const input_key = await put();
  const ids: string[] = [];
  for (const _ of [1, 2, 3]) ids.push((await sandbox.start({ skill: 'slow', input_key })).id);

  await server.json(['org', 'create', 'neighbour']);
  const { key } = await server.json(['key', 'create', '--org', 'neighbour']);
  const neighbour = skillsOn({ folder: server.folder, client: server.clientWith(key) });
  await neighbour.add('copy', { entry: 'cat' });
  expect((await neighbour.run('copy')).text).toBe('input');
  const states = await Promise.all(ids.map(async (id) => (await sandbox.get(id)).state));
  expect(states).toEqual(['running', 'running', 'queued']);
  for (const id of ids.toReversed()) await sandbox.cancel(id);
  await expect.poll(boxes).toEqual([]);
});

test('Ctrl+C cancels a pipeline', async () => {
  await add('endless', sh('sleep 600'));
  const args = ['--input-key', await put(), '--step', 'endless', '--step', 'endless', '--output-key-only'];
  const client = server.spawn(['sandbox', 'pipe', ...args]);
  await expect.poll(boxes).toHaveLength(1);
  client.child.kill('SIGINT');
  expect(await client.done).toMatchObject({ code: 130, stdout: '', stderr: expect.stringContaining('cancelled') });
  expect((await server.client.sandbox.list({ skill: 'endless' })).items).toMatchObject([{ state: 'cancelled' }]);
  expect(await boxes()).toEqual([]);
});

test('across a SIGKILL of the server, and with its client gone, a pipeline goes on and no step runs twice', {
  tags: 'slow',
}, async () => {
  await add(
    'gated',
    sh('echo once >>/tmp/starts; echo begun >&2; until [ -e /tmp/go ]; do sleep 0.05; done; cat /tmp/starts'),
  );
  await add('count', { entry: 'wc -l' });
  const input_key = await put();
  const { id, steps } = await server.json([
    'sandbox',
    'pipe',
    '--input-key',
    input_key,
    '--step',
    'gated',
    '--step',
    'count',
    '--detach',
  ]);
  await untilLogged(steps[0].id, 'begun');
  const [box] = await boxes();
  // These are caught at whatever stage they have reached: queued, being set up, or running.
  const others = await Promise.all([1, 2, 3].map(() => server.client.sandbox.start({ skill: 'count', input_key })));
  await server.kill();
  await server.start(['--max-runs', '2']);

  await server.client.boxes.at(box.id).files.write('/tmp/go', '');
  const pipeline = await server.client.sandbox.pipelines.wait(id);
  expect(await server.client.storage.readText(pipeline.output_key)).toBe('1\n');
  for (const other of others) expect(await server.client.sandbox.wait(other.id)).toMatchObject({ state: 'completed' });
  await expect.poll(boxes).toEqual([]);
});

test("another org's skills and runs do not exist, and a secret's skill needs its grant", async () => {
  await server.client.vault.set('TOKEN', { value: 'real-value', hosts: ['api.example.test'] });
  await server.client.vault.set('OTHER', { value: 'other-value', plain: true });
  await add('granted', { entry: 'env', secrets: ['TOKEN'] });
  const { id, text, input_key } = await run('granted');
  expect(text).toContain('TOKEN=');
  expect(text).not.toMatch(/real-value|OTHER/);

  const clientWith = async (options) => server.clientWith((await server.client.keys.create(options)).key);
  await server.client.orgs.create({ name: 'rival' });
  const [rival, plain, granted] = await Promise.all([{ org: 'rival' }, {}, { secrets: ['TOKEN'] }].map(clientWith));
  const asked = { skill: 'granted', input_key };
  for (const attempt of [() => plain.sandbox.run(asked), () => plain.sandbox.logs(id)])
    await expect(attempt()).rejects.toMatchObject({ code: 'forbidden' });
  expect((await granted.sandbox.run(asked)).state).toBe('completed');
  for (const verb of ['get', 'logs', 'cancel'])
    await expect(rival.sandbox[verb](id)).rejects.toMatchObject({ code: 'not_found' });
  for (const verb of ['get', 'remove'])
    await expect(rival.skills[verb]('granted')).rejects.toMatchObject({ code: 'not_found' });
  expect([(await rival.sandbox.list()).items, (await rival.skills.list()).items]).toEqual([[], []]);
});

test('a run whose box is paused times out all the same', { tags: 'slow' }, async () => {
  await add('frozen', { ...sh('echo begun >&2; sleep 600'), timeout: 3 });
  const { id } = await server.client.sandbox.start({ skill: 'frozen', input_key: await put() });
  await untilLogged(id, 'begun');
  await (await server.client.boxes.get((await boxes())[0].id)).pause();
  expect(await server.client.sandbox.wait(id)).toMatchObject({
    state: 'timed_out',
    error: expect.stringContaining('timed out after 3s'),
  });
  await expect.poll(boxes).toEqual([]);
});

test.each([
  ['fails', sh('echo $PLAIN >&2; exit 1')],
  ['leaves no output', { ...sh('echo $PLAIN'), output: 'out.txt' }],
  ['gives no JSON', { ...sh('echo $PLAIN'), output_type: 'application/json' }],
])('the error of a run that %s quotes it only to a key that may read its logs', async (_, options) => {
  await server.client.vault.set('PLAIN', { value: 'hush-hush', plain: true });
  await add('telling', { ...options, secrets: ['PLAIN'] });
  const { id, steps } = await server.client.sandbox.pipe({ input_key: await put(), steps: [{ skill: 'telling' }] });
  for (const secrets of [[], ['PLAIN']]) {
    const { sandbox } = server.clientWith((await server.client.keys.create({ secrets })).key);
    const pipeline = await sandbox.pipelines.get(id);
    const runs = [await sandbox.get(steps[0].id), await sandbox.cancel(steps[0].id), (await sandbox.list()).items[0]];
    for (const { error } of [pipeline, ...pipeline.steps, ...runs])
      expect(error.includes('hush-hush')).toBe(secrets.length > 0);
  }
});

test.each([
  ['time', `print('"' + 'a' * 60 + '!"')`, { pattern: '^(a+)+$' }, 'took over 10s to check'],
  ['memory', `print('[' + '{"34":1},' * 1990000 + '1]')`, { type: 'array' }, /384M of memory|over 10s/],
  ['values', `print('[' + '{},' * 7000000 + '{}]')`, { type: 'array' }, 'too many values to check'],
])('a check that needs too much fails only its run: %s', { tags: 'slow' }, async (_, script, output_schema, cause) => {
  await add('heavy', { entry: 'python3 give.py', output_schema }, { 'give.py': script });
  expect(await run('heavy')).toMatchObject({ state: 'failed', error: expect.stringMatching(cause) });
});

test('stdout is a pipe that loses nothing, and a process left holding it does not hold the run', async () => {
  await add('piped', sh('sleep 600 & echo one; echo two > /dev/stdout; echo three'));
  expect(await run('piped')).toMatchObject({ state: 'completed', text: 'one\ntwo\nthree\n' });
  await add('piped', sh('sleep 600 & head -c 5000000 /dev/zero'));
  expect(await run('piped')).toMatchObject({ state: 'completed', output_size: 5_000_000 });
  await add('piped', { entry: 'eval echo' });
  expect(await run('piped')).toMatchObject({ state: 'failed', exit_code: 127 });
});

test("a live pipeline keeps a later step's skill, and that step does not start once its key has expired", {
  tags: 'slow',
}, async () => {
  await add('first', sh('echo begun >&2; until [ -e /tmp/go ]; do sleep 0.05; done; cat'));
  await add('later', { entry: 'cat' });
  const [{ sandbox, skills, keys }, input_key] = [server.client, await put()];
  const brief = server.clientWith((await keys.create({ ttl: 4 })).key);
  const { id, steps } = await brief.sandbox.pipelines.start({
    input_key,
    steps: [{ skill: 'first' }, { skill: 'later' }],
  });
  await untilLogged(steps[0].id, 'begun');
  await expect(skills.remove('later')).rejects.toMatchObject({
    code: 'wrong_state',
    hint: expect.stringContaining(id),
  });
  await expect.poll(() => brief.sandbox.list().catch(ignore('unauthorized'))).toBeUndefined();
  await server.client.boxes.at((await boxes())[0].id).files.write('/tmp/go', '');
  expect((await sandbox.pipelines.wait(id)).error).toMatch(/^Step 2.*has expired/);
  await skills.remove('later');
});

test('`sandbox wait` exits 6 for a timeout, and gives the cause with --json too', async () => {
  await add('late', { entry: 'sleep 600', timeout: 0.2 });
  const { id } = await run('late');
  expect(await server.cli(['sandbox', 'wait', id, '--json'])).toMatchObject({
    code: 6,
    stderr: expect.stringContaining('timed out'),
  });
});
