import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import type { Box } from '../../src/sdk/index.js';
import { collect, useServer } from '../support/server.js';
import { importBusybox } from '../support/ssh.js';

const server = useServer();
const FULL = { tags: 'full' };
let box: Box;

beforeAll(async () => {
  box = await server.client.boxes.create({ env: { COLOUR: 'red' } });
});

async function textOf(code: string, options = {}, on = box) {
  const { results, stdout, error } = await on.runCode(code, options);
  return error ? `${error.name}: ${error.value}` : `${stdout}${results.at(-1)?.text ?? ''}`.trim();
}

test('Python keeps its state, and gives output, displayed values and the last one', async () => {
  expect(await box.runCode('x = 6')).toMatchObject({ results: [], error: null, execution_count: 1 });
  const code = `import asyncio, os, sys
print('é'); os.system('echo child'); print('oh', file=sys.stderr)
!echo bang {x}
await asyncio.sleep(0)
display({'a': [1, float('nan')]})
x * 7`;
  expect(await box.runCode(code)).toMatchObject({
    stdout: 'é\nchild\nbang 6\n',
    stderr: 'oh\n',
    results: [
      { main: false, json: { a: [1, null] } },
      { main: true, text: '42' },
    ],
    error: null,
  });
  expect(await textOf('x', { context: 'other' })).toMatch(/^NameError/);
  await expect(box.runCode('x', { context: 'other', language: 'js' })).rejects.toThrow('runs python');
});

test('an error has its name, value and traceback, and a missing package its install line', async () => {
  const { error } = await box.runCode('def f(): 1 / 0\nf()');
  expect(error).toMatchObject({ name: 'ZeroDivisionError', value: 'division by zero' });
  expect(error.traceback).toContain('f()');
  expect(error.traceback).not.toContain('\x1b');
  expect(await textOf('1 +')).toMatch(/^SyntaxError/);
  expect(await textOf('%nothing')).toMatch(/^UsageError/);
  expect(await textOf('input()')).toMatch(/^EOFError/);
  expect(await textOf('raise SystemExit(3)')).toBe('SystemExit: 3');
  expect((await box.runCode('import cv2')).error.hint).toContain('pip install opencv-python-headless');
});

test.for([
  ['python', 'raise ValueError("x" * SIZE)'],
  ['javascript', 'throw new Error("x".repeat(SIZE))'],
])(
  'in %s a large error keeps its value, and one that is too large still ends its run',
  FULL,
  async ([language, code]) => {
    const valueAt = async (size: number) =>
      (await box.runCode(code.replace('SIZE', `${size}`), { language })).error.value;
    expect((await valueAt(1_000_000)).length).toBe(1_000_000);
    expect(await valueAt(9_000_000)).toBe(`${'x'.repeat(50_000)}…`);
  },
);

test("an error's value counts towards the bound on a run", FULL, async () => {
  const { error, truncated } = await box.runCode('print("y" * 12_000_000); raise ValueError("x" * 6_000_000)');
  expect([error.name, error.value.length, truncated]).toEqual(['ValueError', 100_003, true]);
});

test.for(['', '--user'])('a package that `pip install %s` installs is found at once', FULL, async (flag) => {
  const box = await server.box();
  const code = `import zipfile
with zipfile.ZipFile('tiny-1-py3-none-any.whl', 'w') as wheel:
    wheel.writestr('tiny.py', 'n = 7')
    wheel.writestr('tiny-1.dist-info/METADATA', 'Metadata-Version: 2.1\\nName: tiny\\nVersion: 1')
    wheel.writestr('tiny-1.dist-info/WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true')
    wheel.writestr('tiny-1.dist-info/RECORD', '')
!pip install -q --no-index ${flag} tiny-1-py3-none-any.whl
import tiny; tiny.n`;
  expect(await textOf('import tiny', {}, box)).toMatch(/^ModuleNotFoundError/);
  expect(await textOf(code, {}, box)).toBe('7');
});

const LANGUAGES = {
  python: ['n = 41', 'n + 1', 'while True: pass', 'import os; print(os.environ["COLOUR"])', 'import os; os._exit(3)'],
  javascript: ['const n = await 41', 'n + 1', 'for (;;);', 'console.log(process.env.COLOUR)', 'process.exit(3)'],
  typescript: [
    'import { sep } from "node:path"; let n: number = 40 + sep.length',
    'n + 1',
    'await new Promise(() => {})',
    'console.log(process.env.COLOUR)',
    'process.exit(3)',
  ],
  bash: ['declare n=41', 'echo $((n + 1))', 'while :; do sleep 9; done', 'printenv COLOUR', 'exit 3'],
};

describe.for(Object.entries(LANGUAGES))('%s', ([language, [set, get, spin, colour, die]]) => {
  const options = { language, context: `own-${language}` };

  test('keeps its state through a timeout, and takes variables for one run', async () => {
    expect(await textOf(set, options)).toBe('');
    const late = await box.runCode(spin, { ...options, timeout: 0.3 });
    expect(late).toMatchObject({ timed_out: true, error: { name: 'TimeoutError' } });
    expect(await textOf(get, options)).toBe('42');
    expect(await textOf(colour, { ...options, env: { COLOUR: 'it\'s "blue"' } })).toBe('it\'s "blue"');
    expect(await textOf(colour, options)).toBe('red');
  });

  test('says that it died, and then starts afresh', FULL, async () => {
    await box.runCode(set, options);
    expect(await textOf(die, options)).toMatch(/^ContextLost: .* exited with 3/);
    expect(await box.runCode(colour, options)).toMatchObject({ stdout: 'red\n', execution_count: 1 });
  });
});

test("the interpreter leaves no cache of its own in the user's home", async () => {
  await using own = await server.client.boxes.create();
  expect((await own.runCode('ls -A ~', { language: 'bash' })).stdout.split('\n')).not.toContain('.bun');
});

test("JavaScript finds the folder's packages, and lives through a stray rejection", FULL, async () => {
  const js = { language: 'js' };
  await box.files.write('node_modules/tiny/index.js', 'exports.n = 7');
  expect(await textOf('import tiny from "tiny"; [tiny.n, require("tiny").n]', js)).toBe('[ 7, 7 ]');
  expect(await textOf('void Promise.reject(1); let a = 1; const { b } = { b: 2 }', js)).toBe('');
  expect((await box.runCode('({ a, b, env: process.env.NODE_ENV ?? null })', js)).results[0].json).toEqual({
    ...{ a: 1, b: 2, env: null },
  });
  expect(await textOf('throw new RangeError("no")', js)).toBe('RangeError: no');
  expect(await textOf('1 +', js)).toMatch(/^SyntaxError/);
  expect((await box.runCode('require("left-pad")', js)).error.hint).toContain('npm install left-pad');
  expect(await textOf('false', { language: 'bash' })).toBe('ExitStatus: 1');
});

test('a table comes as data and a figure as a picture, which the CLI saves', async () => {
  const code = `import pandas as pd, matplotlib.pyplot as plt
frame = pd.DataFrame({'day': pd.to_datetime(['2024-01-02', None]), 'n': [1, 2]})
plt.bar(['a', 'b'], frame.n); plt.show()
frame`;
  const output = join(server.folder, 'out');
  const { code: exit, stdout } = await server.cli(['box', 'code', box.id, '--json', '--output', output], {
    input: code,
  });
  const { results } = JSON.parse(stdout);
  expect([exit, results.length]).toEqual([0, 2]);
  expect(results[0].chart).toMatchObject({ type: 'bar', elements: [{ label: 'a', value: 1 }, { label: 'b' }] });
  expect(results[1]).toMatchObject({ html: expect.stringContaining('<table') });
  expect(results[1].data).toEqual({ day: ['2024-01-02T00:00:00', null], n: [1, 2] });
  expect(readdirSync(output).sort()).toEqual(
    ['chart.json', 'data.json', 'html', 'png'].map((end) => `result-1.${end}`),
  );
  expect(readFileSync(join(output, 'result-1.png')).toString('latin1', 1, 4)).toBe('PNG');
});

const BOXED = { label: 'a', min: 1, first_quartile: 2, median: 3, third_quartile: 4, max: 4, outliers: [50] };

test.for([
  [
    `plt.plot([1, 2, 3], [4, 6, 5]); plt.axhline(5); plt.xlabel('Time (s)'); plt.title('T')`,
    { type: 'line', title: 'T', x_unit: 's', y_unit: null, x_scale: 'linear', elements: [{ label: 'Line 0' }] },
  ],
  [
    `import datetime as d; plt.scatter([d.date(2024, 1, 2)], [3], label='s')`,
    { type: 'scatter', x_scale: 'datetime', elements: [{ label: 's', points: [['2024-01-02T00:00:00+00:00', 3]] }] },
  ],
  [
    `plt.plot(['x', 'y', 'z'], [1, 10, 5]); plt.yscale('log')`,
    {
      x_scale: 'categorical',
      y_scale: 'log',
      elements: [{ points: ['x', 'y', 'z'].map((x, at) => [x, [1, 10, 5][at]]) }],
    },
  ],
  [
    `plt.barh(['a'], [3], label='g'); plt.xlabel('kg')`,
    { type: 'bar', y_label: 'kg', elements: [{ label: 'a', group: 'g', value: 3 }] },
  ],
  [
    `plt.pie([1, 3], labels=['a', 'b'])`,
    { type: 'pie', elements: [{ label: 'a', angle: 90, radius: 1 }, { angle: 270 }] },
  ],
  [`plt.boxplot([1, 2, 3, 4, 50], labels=['a'], patch_artist=True)`, { type: 'box_and_whisker', elements: [BOXED] }],
  [`plt.boxplot([1, 2, 3, 4, 50], labels=['a'], patch_artist=True, vert=False)`, { elements: [BOXED] }],
  [
    `f, (a, b) = plt.subplots(2); f.suptitle('S'); a.hist([1, 1, 2]); b.imshow([[1]])`,
    { type: 'superchart', title: 'S', elements: [{ type: 'bar' }, { type: 'unknown' }] },
  ],
] as const)('the chart of %s', FULL, async ([code, chart]) => {
  const { results, error } = await box.runCode(`import matplotlib.pyplot as plt\n${code};`);
  expect({ error, charts: results.map((each) => each.chart) }).toMatchObject({ error: null, charts: [chart] });
});

test('the CLI prints as it goes, and its exit code says how the code ended', async () => {
  const run = (input: string, ...flags: string[]) => server.cli(['box', 'code', box.id, ...flags], { input });
  expect(await run('\ufeffprint("a")\r\n6 * 7\r\n')).toMatchObject({ code: 0, stdout: 'a\n42\n', stderr: '' });
  expect(await run('1 / 0')).toMatchObject({ code: 1, stdout: '', stderr: expect.stringContaining('ZeroDivision') });
  expect((await run('while True: pass', '--timeout', '0.2')).code).toBe(6);
});

test('runs take turns, and a caller that leaves interrupts its own alone', FULL, async () => {
  const options = { context: 'turns' };
  const first = box.streamCode('import time; log = ["first"]; print("up"); time.sleep(600)', options);
  while ((await first.next()).value.type !== 'stdout');
  const second = box.runCode('log + ["second"]', options);
  expect(await textOf('log.append("late")', { ...options, timeout: 0.2 })).toMatch(/^TimeoutError: .* had not begun/);
  await first.return(undefined);
  expect((await second).results[0].json).toEqual(['first', 'second']);
});

test('too much output or too large a value is an error, and the context goes on', FULL, async () => {
  for (const code of ['for _ in range(40): print("x" * 1_000_000)', '"x" * 40_000_000']) {
    const { truncated, error, stdout } = await box.runCode(`kept = 1\n${code}`);
    expect([truncated, error.name, stdout.length <= 2 ** 24]).toEqual([true, 'OutputTooLarge', true]);
  }
  expect(await textOf('kept')).toBe('1');
});

test('code that will not stop ends its context, which is said', FULL, async () => {
  const code = 'import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)\nwhile True: signal.pause()';
  const { error, timed_out } = await box.runCode(code, { context: 'deaf', timeout: 0.5 });
  expect([timed_out, error.name, error.value]).toEqual([true, 'ContextLost', expect.stringContaining('did not stop')]);
});

test('a context outlives a pause and a killed server, and says when a stop has ended it', FULL, async () => {
  const own = await server.box();
  await own.runCode('runs = 0');
  await own.pause();
  const code = 'import os, time; runs += 1; print("a")\nwhile not os.path.exists("go"): time.sleep(0.05)\nprint("b")';
  const events = own.streamCode(code);
  while ((await events.next()).value.type !== 'stdout');
  await server.kill();
  await server.start();
  await own.files.write('go', '');
  expect(await collect(events)).toMatchObject([{ text: 'b\n' }, { type: 'end', error: null }]);
  expect(await textOf('runs', {}, own)).toBe('1');

  await own.stop();
  expect((await own.contexts.list()).items).toMatchObject([{ id: 'python', state: 'lost' }]);
  expect(await textOf('open("ran", "w")', {}, own)).toMatch(/^ContextLost: .* did not run. Its box was stopped/);
  expect(await textOf('import os; os.path.exists("ran")', {}, own)).toBe('False');
});

test('contexts are made, restarted and ended, and let the box pause', FULL, async () => {
  const own = await server.box({ idle_timeout: 1 });
  const { id } = await own.contexts.create({ language: 'bash', cwd: '/tmp' });
  expect(await textOf('a=1; pwd', { context: id }, own)).toBe('/tmp');
  await expect.poll(async () => (await own.refresh()).state).toBe('paused');
  await own.contexts.restart(id);
  expect(await textOf('echo "$a$PWD"', { context: id }, own)).toBe('/tmp');
  await own.contexts.delete(id);
  expect([(await own.contexts.list()).items, (await own.commands({ state: 'running' })).items]).toEqual([[], []]);
  await expect(own.contexts.restart(id)).rejects.toMatchObject({ code: 'not_found' });
});

test('a Jupyter kernel of the image is a language', FULL, async () => {
  const argv = ['/usr/bin/python3', '-m', 'ipykernel_launcher', '-f', '{connection_file}'];
  const spec = JSON.stringify({ argv, display_name: 'Snake', language: 'Snake' });
  await box.files.write('/home/user/.local/share/jupyter/kernels/own/kernel.json', spec);
  const snake = { language: 'snake' };
  expect(await textOf('n = 41; print("a"); n', snake)).toBe('a\n41');
  expect((await box.runCode('while True: pass', { ...snake, timeout: 0.5 })).error.name).toBe('TimeoutError');
  expect(await textOf('n + 1', snake)).toBe('42');
  expect(await textOf('1 / 0', snake)).toBe('ZeroDivisionError: division by zero');
  await expect(box.runCode('1', { language: 'r' })).rejects.toThrow(/no Jupyter kernel for r.*own/);
});

test('an image says what it lacks, and runs JavaScript without Node', FULL, async () => {
  await importBusybox(server, 'busybox', ['sh']);
  const bare = await server.box({ image: 'busybox' });
  await expect(bare.runCode('1')).rejects.toThrow(/no python3.*apt-get install/);
  expect((await bare.contexts.list()).items).toEqual([]);
  const ts = { language: 'ts' };
  expect(await textOf('const n: number = await 41; console.log("a")', ts, bare)).toBe('a');
  expect((await bare.runCode('for (;;);', { ...ts, timeout: 0.3 })).error.name).toBe('TimeoutError');
  expect(await textOf('n + 1', ts, bare)).toBe('42');
  expect(await textOf('process.exit(3)', ts, bare)).toMatch(/^ContextLost/);

  const hidden = await server.box({ env: { PATH: '/tmp/empty/bin:/usr/bin' } });
  await hidden.exec('python3 -m venv --without-pip /tmp/empty');
  await expect(hidden.runCode('1')).rejects.toThrow('pip install ipython');
});
