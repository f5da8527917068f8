import { setMaxListeners } from 'node:events';
import { mkdtempSync, readFileSync, statSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { KiB, LIMITS, MiB } from '../../src/api/limits.js';
import { planEntry } from '../../src/protocol/tree/contents.js';
import { send } from '../../src/sdk/http.js';
import type { Sandpen } from '../../src/sdk/index.js';
import { tarOf } from '../support/images.js';
import { peakMemory, succeed } from '../support/processes.js';
import { collect, useServer } from '../support/server.js';
import { writeTree } from '../support/skills.js';
import { listen } from '../support/upstream.js';

// The limits of checkpoints, volumes, builds, diffs, code and events. limits.test.ts has those of requests and commands.

/** So little that a pin starts few boxes. */
const server = useServer(['--pool-memory', '64M'], { NODE_OPTIONS: '--max-old-space-size=400' });
const MOST_RESIDENT_BYTES = 800 * MiB;

const x = (length: number) => 'x'.repeat(length);
const many = <Item>(count: number, make: (index: number) => Item) => Array.from({ length: count }, (_, at) => make(at));
const folderWith = (files = {}) => writeTree(mkdtempSync(join(server.folder, 'folder-')), files);
let made = 0;
const newName = () => `n${++made}`;

async function newOrg(quotas = {}): Promise<Sandpen> {
  const { id } = await server.client.orgs.create({ name: newName(), ...quotas });
  return server.clientWith((await server.client.keys.create({ org: id, scopes: ['admin'] })).key);
}

async function works(settings: object, line = 'true') {
  await using box = await server.client.boxes.create(settings);
  expect(await box.exec(line)).toMatchObject({ exit_code: 0, stderr: '' });
}

const build = (lines: string[], options = {}) =>
  server.client.builds.run({ name: newName(), dockerfile: ['FROM host', ...lines].join('\n'), ...options });
const mounts = (count: number) =>
  Promise.all(
    many(count, async (at) => ({
      name: (await server.client.volumes.create({ name: newName() })).name,
      path: `/v${at}`,
    })),
  );
const upload = async (options: object) => (await server.box()).changes.upload(folderWith({ file: '' }), options);
const sink = async () => `http://127.0.0.1:${(await listen(createServer((_, reply) => reply.end()))).port}`;

/** A refusal has a code that a client can act on, says which limit was met, and what to do. */
async function expectRefusal(attempt: Promise<unknown>, saying: string | number) {
  const error = await attempt.then(
    () => expect.fail('It was not refused.'),
    (thrown) => thrown,
  );
  expect(error).toMatchObject({
    code: expect.stringMatching(/^(invalid_request|too_large|quota_exceeded|process_limit|build_failed)$/),
    hint: expect.stringMatching(/\w/),
  });
  expect(`${error.message} ${error.hint}`).toContain(`${saying}`);
  expect(error.message.length).toBeLessThan(1000);
  expect(peakMemory(server.pid)).toBeLessThan(MOST_RESIDENT_BYTES);
}

/** `saying` is how the refusal writes the limit, if not as a bare number. */
type Size = [what: string, limit: number, attempt: (size: number) => Promise<unknown>, saying?: string];

const QUICK_SIZES: Size[] = [
  ['volumes of a box', LIMITS.volumesPerBox, async (size) => works({ volumes: await mounts(size) }, 'touch /v15/a')],
  [
    "bytes in a volume's path",
    LIMITS.volumePathBytes,
    async (size) => {
      const path = `/${x(200)}`.repeat(5).padEnd(size, 'p');
      await works({ volumes: [{ ...(await mounts(1))[0], path }] }, `mountpoint -q ${path}`);
    },
  ],
  ['networks of a box', LIMITS.networksPerBox, (size) => works({ networks: many(size, (at) => `net${at}`) })],
  ["characters in a rule's path", 1024, (size) => works({ allow: [`GET api.example.com/${x(size - 1)}`] })],
  ['CPUs', LIMITS.cpus, async (cpus) => (await server.box()).update({ cpus }), 'at most'],
  ['seconds of waiting for a quota', LIMITS.quotaWaitSeconds, (wait_for_quota) => works({ wait_for_quota }), '24h'],
  [
    'seconds of waiting for a ready line',
    LIMITS.maxReadySeconds,
    (ready_timeout) => works({ start: 'sleep 60', ready: 'true', ready_timeout }),
    '30m',
  ],
  [
    'labels that an update leaves',
    LIMITS.labels,
    async (size) =>
      (await server.box({ labels: { first: '' } })).update({
        labels: Object.fromEntries(many(size - 1, (at) => [`l${at}`, ''])),
      }),
  ],
  [
    'variables that an update leaves',
    LIMITS.variables,
    async (size) =>
      (await server.box({ env: { FIRST: '' } })).update({
        env: Object.fromEntries(many(size - 1, (at) => [`V${at}`, ''])),
      }),
  ],
  [
    "bytes in a checkpoint's note",
    LIMITS.checkpointNoteBytes,
    async (size) => (await server.box()).checkpoint({ note: `é${x(size - 2)}` }),
  ],
  [
    "bytes in one run's code",
    LIMITS.codeBytes,
    async (size) => {
      const code = '"ran" //'.padEnd(size, 'x');
      expect((await (await server.box()).runCode(code, { language: 'js' })).results).toMatchObject([{ main: true }]);
    },
  ],
  [
    "types of a webhook's events",
    50,
    async (size) => (await newOrg()).events.read({ types: many(size, () => 'none') }).next(),
  ],
  ['globs of an upload', 256, (size) => upload({ exclude: many(size, (at) => `*.${at}`) })],
  ['characters in a glob', 1024, (size) => upload({ exclude: ['*a'.repeat(100).padEnd(size, 'b')] })],
  ['bytes in a Dockerfile', LIMITS.dockerfileBytes, (size) => build(['#'.padEnd(size - 'FROM host\n'.length, 'x')])],
  ['instructions', LIMITS.buildSteps, (size) => build(many(size - 1, (at) => `LABEL l${at}=${at}`))],
  ["seconds in a build's timeout", LIMITS.maxBuildSeconds, (timeout) => build([], { timeout }), '1d'],
  ['ports in a range of EXPOSE', 10_000, (size) => build([`EXPOSE 1-${size}`])],
  ['levels of nested variables', 16, (size) => build([`ENV A=${'${B:-'.repeat(size)}a${'}'.repeat(size)}`])],
  ['characters that a pattern trims', 1024, (size) => build([`ARG A=${x(size)}`, `ENV B=\${A##*x*x*x*y}`])],
  [
    'flags of an instruction',
    32,
    (size) => build([`RUN ${many(size, (at) => `--mount=type=tmpfs,target=/m${at}`).join(' ')} touch /m31/a`]),
  ],
];

const SLOW_SIZES: Size[] = [
  [
    'bytes of bash in one run',
    LIMITS.codeBytes,
    async (size) => {
      const code = 'echo ran #'.padEnd(size, 'x');
      expect(await (await server.box()).runCode(code, { language: 'bash' })).toMatchObject({ stdout: 'ran\n' });
    },
  ],
  [
    'archives of one ADD',
    32,
    async (size) => {
      const tars = await Promise.all(many(size, async (at) => [`${at}.tar`, await tarOf([{ name: `f${at}` }])]));
      await build(['ADD *.tar /in/', 'RUN test -e /in/f31'], { dir: folderWith(Object.fromEntries(tars)) });
    },
  ],
  [
    'bytes in a .dockerignore',
    LIMITS.dockerfileBytes,
    (size) => {
      const rules = many(30_000, (at) => `**/*.${at}`)
        .join('\n')
        .slice(0, size);
      return build(['COPY . /in/'], { dir: folderWith({ '.dockerignore': rules, 'a/b/file': '' }) });
    },
    '256',
  ],
  [
    'features of a devcontainer',
    50,
    (size) => {
      const names = many(size, (at) => `f${at}`);
      const config = { image: 'host', features: Object.fromEntries(names.map((name) => [`./${name}`, {}])) };
      const files = names.flatMap((id) => [
        [`.devcontainer/${id}/devcontainer-feature.json`, JSON.stringify({ id, version: '1.0.0' })],
        [`.devcontainer/${id}/install.sh`, '#!/bin/sh\n'],
      ]);
      const dir = folderWith({
        ...Object.fromEntries(files),
        '.devcontainer/devcontainer.json': JSON.stringify(config),
      });
      return server.client.builds.run({ name: newName(), dir, devcontainer: true });
    },
  ],
  [
    'boxes that an org pins',
    LIMITS.pinnedBoxes,
    async (size) => {
      const { boxes, environments } = await newOrg();
      await using box = await boxes.create();
      for (const name of ['one', 'other']) await box.promote({ name, live: true });
      onTestFinished(async () => void (await Promise.all(['one', 'other'].map(environments.remove))));
      await environments.set('one', { pool: 1 });
      await environments.set('other', { pool: size - 1 });
    },
  ],
];

describe.each([
  [QUICK_SIZES, []],
  [SLOW_SIZES, ['full']],
])('a size', (sizes, tags) => {
  test.for(sizes)('%s: %i work, and one more is refused', { tags }, async ([, limit, attempt, saying = limit]) => {
    vi.stubEnv('SANDPEN_HOME', server.home);
    await attempt(limit);
    await expectRefusal(attempt(limit + 1), saying);
  });
});

/** `open` gives the function that makes one more. That returns what takes it away again. */
type Count = [what: string, limit: number, open: () => Promise<() => Promise<() => Promise<unknown>>>];

const COUNTS: Count[] = [
  [
    'webhooks of an org',
    LIMITS.eventHooks,
    async () => {
      const [{ webhooks }, url] = [server.client, await sink()];
      return async () => webhooks.remove.bind(null, (await webhooks.create({ url, types: ['none'] })).id);
    },
  ],
  [
    'checkpoints of a box',
    LIMITS.checkpoints,
    async () => {
      const box = await server.box();
      return async () => {
        await box.files.write(newName(), 'new');
        const { id } = await box.checkpoint();
        return () => box.removeCheckpoint(id);
      };
    },
  ],
  [
    'code contexts of a box',
    LIMITS.contexts,
    async () => {
      const { contexts } = await server.box();
      return async () => {
        const { id } = await contexts.create({ language: 'bash' });
        return () => contexts.delete(id);
      };
    },
  ],
  [
    'builds at once in an org',
    LIMITS.runningBuilds,
    async () => {
      const { builds } = await newOrg();
      const started: string[] = [];
      onTestFinished(async () => void (await Promise.all(started.map((id) => builds.cancel(id)))));
      return async () => {
        // They wait for the same step, so one box serves them all.
        const { id } = await builds.start({ name: newName(), dockerfile: 'FROM host\nRUN sleep 600' });
        started.push(id);
        return () => builds.cancel(started.shift());
      };
    },
  ],
  [
    'volumes of an org',
    LIMITS.volumes,
    async () => {
      const { volumes } = await newOrg();
      return async () => volumes.remove.bind(null, (await volumes.create({ name: newName() })).id);
    },
  ],
];

test.for(COUNTS)('%s: %i work, and the next once one has gone', { tags: 'full' }, async ([, limit, open]) => {
  const add = await open();
  const removeFirst = await add();
  for (let count = 1; count < limit; count++) await add();
  await expectRefusal(add(), limit);
  await removeFirst();
  await add();
});

test('the most creates wait for a quota, and the next is refused', { tags: 'full' }, async () => {
  const [{ boxes }, leave] = [await newOrg({ max_boxes: 1 }), new AbortController()];
  await using _holder = await boxes.create();
  setMaxListeners(0, leave.signal);
  const waiting = many(LIMITS.waitingCreates + 1, () => boxes.create({ wait_for_quota: 600, signal: leave.signal }));
  await expectRefusal(Promise.race(waiting), LIMITS.waitingCreates);
  leave.abort();
  const refused = (await Promise.allSettled(waiting)).filter((each) => each.reason.code === 'quota_exceeded');
  expect(refused).toHaveLength(1);
});

test("a run's output is whole under its limit, and marked past it", { tags: 'full' }, async () => {
  const box = await server.box();
  const print = (bytes: number) => box.runCode(`head -c ${bytes} /dev/zero | tr '\\0' x`, { language: 'bash' });
  // The limit counts the JSON around the text too.
  const under = LIMITS.codeResultBytes - 256 * KiB;
  const whole = await print(under);
  expect([whole.stdout.length, whole.truncated, whole.error]).toEqual([under, false, null]);
  const { truncated, error } = await print(LIMITS.codeResultBytes + 1);
  expect([truncated, error.name]).toEqual([true, 'OutputTooLarge']);
  expect(peakMemory(server.pid)).toBeLessThan(MOST_RESIDENT_BYTES);
});

test("a build's log is whole under its limits, and says what it leaves out past them", { tags: 'full' }, async () => {
  async function logOf(...sizes: number[]) {
    const { id } = await build(sizes.map((bytes, at) => `RUN yes ${x(99)} | head -c ${bytes} # ${made}.${at}`));
    const entries = await collect<{ kind: string; text: string }>(server.client.builds.logs(id));
    return entries.flatMap(({ kind, text }) => (kind === 'output' ? text : [])).join('\n');
  }
  const under = LIMITS.stepLogBytes - 64 * KiB;
  expect((await logOf(under)).length).toBe(under);
  for (const [sizes, limit] of [
    [[4 * LIMITS.stepLogBytes], LIMITS.stepLogBytes],
    [many(10, () => under), LIMITS.buildLogBytes],
  ] as const) {
    const log = await logOf(...sizes);
    expect(log.slice(-200)).toContain('The rest is left out');
    expect(Math.abs(log.length - limit)).toBeLessThan(512 * KiB);
  }
});

describe('a diff', { tags: 'full' }, () => {
  async function copyOf(folder: string) {
    vi.stubEnv('SANDPEN_HOME', server.home);
    const box = await server.box();
    return { box, uploaded: await box.changes.upload(folder) };
  }

  test('merges the largest file, and makes a conflict of a larger one', async () => {
    for (const size of [LIMITS.mergedFileBytes, LIMITS.mergedFileBytes + 1]) {
      const lines = (first: string, last: string) =>
        `${first}\n${many(80_000, (at) => at)
          .join('\n')
          .padEnd(size - 5, 'x')}\n${last}\n`;
      const folder = folderWith({ large: lines('a', 'z') });
      const { box } = await copyOf(folder);
      await box.exec('sed -i 1s/a/A/ large');
      writeTree(folder, { large: lines('a', 'Z') });
      if (size > LIMITS.mergedFileBytes) await expect(box.changes.apply()).rejects.toThrow(/too large/);
      else await box.changes.apply();
      const expected = lines(size > LIMITS.mergedFileBytes ? 'a' : 'A', 'Z');
      expect([statSync(join(folder, 'large')).size, readFileSync(join(folder, 'large'), 'utf8') === expected]).toEqual([
        size,
        true,
      ]);
    }
  });

  test('refuses more changed bytes than one apply takes', async () => {
    const { box } = await copyOf(folderWith({ file: '' }));
    await box.exec(`truncate -s ${LIMITS.changedBytes + 1} hole`);
    await expectRefusal(box.changes.apply(), '4');
  });

  test('follows the most ignore rules from outside, and a folder with more is uploaded without one', async () => {
    onTestFinished(() => void vi.unstubAllEnvs());
    function copyUnder(bytes: number) {
      const rules = `${many(10_000, (at) => `${at}`.padEnd(99, 'x')).join('\n')}\n`.padEnd(bytes - 7, 'x');
      vi.stubEnv('XDG_CONFIG_HOME', folderWith({ 'git/ignore': `${rules}\n*.log\n` }));
      return copyOf(folderWith({ file: '' }));
    }
    const { box, uploaded } = await copyUnder(LIMITS.ignoreRuleBytes);
    expect(uploaded).toEqual({ left_out: [] });
    await box.exec('touch a.log new');
    expect((await box.changes.apply()).items).toEqual([{ path: 'new', change: 'added' }]);

    const larger = await copyUnder(LIMITS.ignoreRuleBytes + 1);
    expect(larger.uploaded.notes).toEqual([expect.stringMatching(/ignore rules .* over 1M/)]);
    expect(await larger.box.files.readText('file')).toBe('');
  });

  test('names the cause when too many files are ignored one by one', async () => {
    const { box } = await copyOf(folderWith({ file: '' }));
    const revise = (count: number) =>
      send(new URL(`/v1/boxes/${box.id}/base`, server.url), {
        method: 'PATCH',
        headers: { authorization: `Bearer ${server.key}` },
        body: planEntry({ edits: [], ignored: many(count, (at) => `${at}.o`) }),
      });
    await revise(LIMITS.baseFiles);
    await expect(revise(LIMITS.baseFiles + 1)).rejects.toMatchObject({
      code: 'too_large',
      message: expect.stringContaining('one by one'),
    });
  });

  test('takes the longest lists of commits, and refuses a plan that is faulty far in or holds too much', async () => {
    const folder = folderWith({ file: '' });
    await succeed(['git', 'init', '-q'], { cwd: folder });
    const { box } = await copyOf(folder);
    const url = new URL(`/v1/boxes/${box.id}/base`, server.url);
    const headers = { authorization: `Bearer ${server.key}` };
    const revise = (plan: object) => send(url, { method: 'PATCH', headers, body: planEntry({ edits: [], ...plan }) });
    const commits = many(LIMITS.baseFiles, (at) => `${at}`.padStart(40, 'a'));
    await revise({ add_commits: commits, remove_commits: commits.slice(1) });

    const faulty = { add_commits: [...commits.slice(1), 'main'] };
    await expect(revise(faulty)).rejects.toMatchObject({ code: 'invalid_request' });
    const zeros = (count: number) => Array(count).fill(0);
    for (const plan of [{ edits: [zeros(5_000_000)] }, { origin: { exclude: zeros(LIMITS.jsonValues) } }])
      await expect(revise(plan)).rejects.toMatchObject({ code: 'too_large' });
    expect(await (await send(url, { method: 'GET', headers })).json()).toMatchObject({ commits: [commits[0]] });
  });

  test('merges the files that the base keeps, and makes a conflict of the next', async () => {
    const names = many(LIMITS.baseBytes / LIMITS.mergedFileBytes + 1, (at) => `${100 + at}`);
    const text = (name: string, last: string) =>
      `${`a\n${name}\n\n`.padEnd(LIMITS.mergedFileBytes - 3, 'x')}\n${last}\n`;
    const folder = folderWith();
    for (const name of names) writeTree(folder, { [name]: text(name, 'z') });
    const { box } = await copyOf(folder);
    const [kept, past] = names.slice(-2);
    await box.exec(`sed -i 1s/a/A/ ${kept} ${past}`);
    writeTree(folder, { [kept]: text(kept, 'Z'), [past]: text(past, 'Z') });
    await expect(box.changes.apply()).rejects.toThrow(new RegExp(`a conflict:\\s+${past}: .*too large`));
  });

  test('names the branches that are past the limit, and the next apply brings them', async () => {
    const git = 'git -c user.name=t -c user.email=t@example.com';
    const folder = folderWith({ file: '' });
    await succeed(['sh', '-c', `git init -q && git add . && ${git} commit -qm first`], { cwd: folder });
    const { box } = await copyOf(folder);
    await box.exec(`for n in $(seq 10 60); do git branch b$n $(${git} commit-tree -p HEAD -m $n HEAD:); done`);
    const first = await box.changes.apply();
    expect([first.branches.length, first.left_out]).toMatchObject([50, [{ path: 'the branch b60' }]]);
    expect(await box.changes.apply()).toMatchObject({ branches: [expect.stringMatching(/b60$/)], left_out: [] });
  });
});
