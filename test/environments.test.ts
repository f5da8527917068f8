import { readdirSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, onTestFinished, test } from 'vitest';
import type { Box } from '../src/sdk/index.js';
import { layersFolder } from './support/images.js';
import { launch, processesWith, uniqueSeconds } from './support/processes.js';
import { useServer } from './support/server.js';

const server = useServer();
const layers = () => readdirSync(layersFolder(server.home));
const said = async (box: Box, script: string) => {
  const { stdout, stderr } = await box.exec(script);
  return `${stdout}${stderr}`.trim();
};

async function forks(source: Box, count = 1) {
  const made = await source.fork({ count });
  for (const box of made) onTestFinished(() => box[Symbol.asyncDispose]());
  return made;
}

function promote(source: Box, name: string, options = {}) {
  onTestFinished(() => server.client.environments.remove(name).catch(() => {}));
  return source.promote({ name, ...options });
}

const PREPARE = `set -e; echo one >file; ln file hard; ln -s file soft; chmod 640 file; sudo rm /etc/shells; rm ~/.profile
  echo tool >/usr/local/bin/tool; sudo sh -c 'rm -r /etc/skel; mkdir /etc/skel; touch /etc/skel/new'`;
const SHOW =
  'echo $(cat soft /usr/local/bin/tool; stat -c "%U %a %h" hard; ls -A /etc/skel; ls /etc/shells ~/.profile 2>&-)';
const PREPARED = 'one tool user 640 2 new';

describe('fork', () => {
  test('gives independent copies, while the processes of the source live on', async () => {
    const [source, seconds] = [await server.box({ env: { KEPT: 'yes' }, allow: ['example.com'] }), uniqueSeconds()];
    await source.exec(`${PREPARE}; sleep ${seconds} &`);
    const [first, second] = await forks(source, 2);
    expect([await said(first, SHOW), await said(second, 'echo $KEPT'), second.info.allow]).toEqual([
      PREPARED,
      'yes',
      ['example.com'],
    ]);
    expect(processesWith(seconds)).toHaveLength(1);

    for (const box of [source, first]) await box.exec(`echo ${box.id} >file`);
    await source.delete();
    await second.stop();
    expect([await said(first, 'cat file'), await said(second, 'cat file')]).toEqual([first.id, 'one']);
  });

  test.each(['pause', 'stop'] as const)('leaves a source as it is after a %s', async (verb) => {
    const source = await server.box();
    await source.exec(PREPARE);
    const { state } = await source[verb]();
    expect([await said((await forks(source))[0], SHOW), (await source.refresh()).state]).toEqual([PREPARED, state]);
  });

  test('makes all of its boxes or none', async () => {
    await server.client.orgs.create({ name: 'tight', max_boxes: 2 });
    const { boxes } = server.clientWith((await server.client.keys.create({ org: 'tight' })).key);
    await using source = await boxes.create();
    await expect(source.fork({ count: 2 })).rejects.toMatchObject({ code: 'quota_exceeded' });
    expect((await boxes.list()).items).toMatchObject([{ id: source.id }]);
  });
});

describe('promote', () => {
  test('makes numbered versions, restarts the source, and carries its rules but nothing managed', async () => {
    await server.client.vault.set('PLAIN', { value: 'plain-value', plain: true });
    const source = await server.box({
      name: 'source',
      env: { TOKEN: 'managed-value' },
      secrets: ['PLAIN'],
      allow: ['example.com'],
    });
    const seconds = uniqueSeconds();
    await source.exec(`${PREPARE}; sleep ${seconds} &`);
    expect(await server.json(['box', 'promote', 'source', '--name', 'app'])).toMatchObject({
      name: 'app',
      version: 1,
      secrets: [],
    });
    expect([
      (await source.refresh()).state,
      processesWith(seconds),
      await said(source, `echo $TOKEN; ${SHOW}`),
    ]).toEqual(['running', [], `managed-value\n${PREPARED}`]);

    await source.exec('echo two >later');
    expect((await promote(source, 'app')).version).toBe(2);
    const [old, newest] = [await server.box({ environment: 'app@1' }), await server.box({ environment: 'app' })];
    expect([await said(old, `ls later 2>&-; echo -n $TOKEN$PLAIN; ${SHOW}`), await said(newest, 'cat later')]).toEqual([
      PREPARED,
      'two',
    ]);
    expect(newest.info).toMatchObject({ environment: 'app@2', allow: ['example.com'], env_names: [], secrets: [] });
    expect((await server.json(['environment', 'list'])).items).toMatchObject([{ name: 'app', version: 2 }]);
    expect(
      (await launch(['grep', '-rlsE', `managed-value|plain-value|${source.id}`, layersFolder(server.home)]).done)
        .stdout,
    ).toBe('');
  });

  test('deleting the source and the environment breaks no box, and the layers go with the last', async () => {
    await expect.poll(layers).toEqual([]);
    const source = await server.box();
    await source.exec(PREPARE);
    await promote(source, 'brief');
    const box = await (await server.box({ environment: 'brief' })).stop();
    await source.delete();
    await server.json(['environment', 'rm', 'brief']);
    expect(await said(box, SHOW)).toBe(PREPARED);
    await expect(server.box({ environment: 'brief' })).rejects.toMatchObject({ code: 'not_found' });
    await box.delete();
    await expect.poll(layers).toEqual([]);
  });

  test("an environment's command runs at every start, and keeps no box awake", async () => {
    await promote(await server.box(), 'served', { start: 'echo $MODE >>starts; sleep 600', env: { MODE: 'dev' } });
    const box = await server.box({ environment: 'served', idle_timeout: 1 });
    await expect.poll(async () => (await box.refresh()).state).toBe('paused');
    await expect.poll(() => said(box, 'cat starts')).toBe('dev');
    await box.stop();
    await expect.poll(() => said(box, 'cat starts')).toBe('dev\ndev');
    await server.json(['environment', 'set', 'served', '--start', '']);
    expect((await (await server.box({ environment: 'served' })).commands()).items).toEqual([]);
  });

  test('an environment that has a secret needs its grant', async () => {
    await server.client.vault.set('GUARDED', { value: 'v', hosts: ['example.com'] });
    await promote(await server.box(), 'guarded', { secrets: ['GUARDED'] });
    const client = server.clientWith(
      (await server.client.keys.create({ scopes: ['boxes:write', 'environments:write'] })).key,
    );
    await using own = await client.boxes.create();
    const uses = [
      () => client.boxes.create({ environment: 'guarded' }),
      () => client.environments.set('guarded', { start: 'x' }),
      () => client.environments.set('guarded', { secrets: [] }),
      () => own.promote({ name: 'guarded' }),
    ];
    for (const use of uses) await expect(use()).rejects.toMatchObject({ code: 'forbidden' });
  });

  test('a long chain is flattened, and shows what it showed, renamed and replaced folders too', {
    tags: 'slow',
  }, async () => {
    const box = await server.box();
    const steps = [
      'mkdir -p a/b/c keep solo; touch solo/x; echo 1 >a/b/c/f; echo 2 >a/g; touch keep/{x,y} gone; sudo mv /etc/skel /etc/moved',
      'mv a z; rm gone keep/x solo/x; sudo touch /etc/moved/more; sudo rm /etc/moved/.profile',
      'mv z/b top; mkdir a; echo 3 >a/new; sudo mv /etc/moved /opt/skel; chmod 700 keep',
      'rm -r keep; mkdir keep; mv top/c keep/inner; ln -s /etc gone; sudo mv /etc/pam.d/other /etc/pam.d/sudo',
      "rm z/g; mkdir z/g; touch z/g/$'odd\\xff\\nname'; mv /usr/local/src /usr/local/sources",
    ];
    const view = () =>
      said(
        box,
        String.raw`sudo find /workspace /etc/skel /etc/moved /etc/pam.d /opt /usr/local -printf '%p %y %m %U %l\n' 2>&1 | sort; cat keep/inner/f`,
      );
    for (let round = 0; round < 32; round++) {
      expect(await said(box, `set -e; ${steps[round] ?? `echo ${round} >>count`}`)).toBe('');
      expect((await promote(box, 'chain')).layers).toBe(round + 1);
    }
    const before = await view();
    expect((await promote(box, 'chain')).layers).toBe(1);
    expect([await view(), before]).toEqual([before, expect.stringContaining('/opt/skel/more')]);
    expect(await said(await server.box({ environment: 'chain' }), 'mv keep kept; wc -l <count; cat kept/inner/f')).toBe(
      '27\n1',
    );
  });
});

test('provision, wake and the restart after promote deliver one claim, and a fork gets its own', async () => {
  await server.client.vault.set('BROKERED', { value: 'v', hosts: ['api.example.com'] });
  const box = await server.box({
    name: 'claimed',
    env: { MANAGED: "it's $here" },
    allow: ['example.com'],
    secrets: ['BROKERED'],
  });
  const script = `cat /run/sandpen/identity.json; env -i bash -lc 'echo "$MANAGED" $BROKERED $NODE_EXTRA_CA_CERTS'
    for name in example.com api.example.com example.org; do getent ahosts $name >/dev/null; echo $name $?; done`;
  const provisioned = await said(box, script);
  expect(provisioned).toMatch(
    /"name": "claimed".*it's \$here sandpen-placeholder-\w+ \S+ca.pem\nexample.com 0\napi.example.com 0\nexample.org 2$/s,
  );
  expect(await said(await box.stop(), script)).toBe(provisioned);
  await promote(box, 'claims');
  expect(await said(box, script)).toBe(provisioned);
  const [fork] = await forks(box);
  expect(await said(fork, script)).toBe(provisioned.replace(box.id, fork.id).replace('"claimed"', 'null'));

  const terminal = await box.spawn('bash -lic \'echo "$MANAGED"\'', { tty: { cols: 80, rows: 24 } });
  expect((await terminal.text().next()).value?.text).toContain("it's $here");
});

test('a box that stays paused stops, and only a lifetime deletes one', async () => {
  const [sleeper, mortal] = [
    await server.box({ idle_timeout: 0.3, stop_after: 0.3 }),
    await server.box({ lifetime: 2 }),
  ];
  await sleeper.files.write('file', 'kept');
  await expect.poll(async () => (await sleeper.refresh()).state).toBe('stopped');
  await expect.poll(() => mortal.refresh().catch(({ code }) => code)).toBe('not_found');
  expect(await said(sleeper, 'cat file')).toBe('kept');
});

test('--disk bounds what a box writes anywhere, across a stop, a fork and a promote', async ({ skip }) => {
  skip(!(await server.client.server.status()).enforced.disk, 'only root can mount a disk of its own');
  const box = await server.box({ disk: '32M' });
  await box.exec(`${PREPARE}; head -c 15M /dev/urandom >half; md5sum half >sum`);
  for (const folder of ['/workspace', '/tmp', '/usr/lib']) {
    expect(await said(box, `sudo dd if=/dev/zero of=${folder}/fill bs=1M count=20; sudo rm ${folder}/fill`)).toContain(
      'No space left',
    );
  }
  expect(await said(box, 'sudo touch /run/sandpen/private/scratch/fill')).toContain('cannot touch');
  const [fork] = await forks(box);
  await promote(await box.stop(), 'limited');
  for (const each of [box, fork]) {
    expect(await said(each, `md5sum -c sum; ${SHOW}`)).toBe(`half: OK\n${PREPARED}`);
    expect(await said(each, 'head -c 40M /dev/zero >fill')).toContain('No space left');
    expect(await said(await each.stop(), 'rm fill; echo woken')).toBe('woken');
  }
});

test('--disk bounds files too, and a box that has used them all still wakes', async ({ skip }) => {
  skip(!(await server.client.server.status()).enforced.disk, 'only root can mount a disk of its own');
  const box = await server.box({ disk: '8M' });
  for (let round = 0; round < 2; round++) {
    expect(await said(box, `seq -f ${round}-%g 3000 | xargs touch 2>&1 | tail -n1`)).toContain('No space left');
    expect(await said(await box.stop(), 'echo woken')).toBe('woken');
  }
});

test.each(['promote', 'fork'] as const)(
  'a SIGKILL of the server at any step of a %s loses no file',
  { tags: 'slow' },
  async (verb) => {
    const box = await server.box();
    const once = async () =>
      verb === 'fork' ? (await forks(box))[0] : server.box({ environment: (await promote(box, 'crashing')).name });
    const began = performance.now();
    await once();
    const [span, rounds] = [performance.now() - began, 6];

    for (let round = 1; round <= rounds; round++) {
      await box.exec(`echo ${round} >f${round}`);
      const working = once();
      await sleep((span * (round - 0.8)) / rounds / 1.5);
      await server.kill();
      await server.start();
      const expected = Array.from({ length: round }, (_, index) => index + 1).join('\n');
      expect([await said(await working, 'cat f*'), await said(box, 'cat f*')]).toEqual([expected, expected]);
    }
    if (verb === 'promote') expect((await server.client.environments.get('crashing')).version).toBe(rounds + 1);
    expect((await server.client.boxes.list()).items).toHaveLength(rounds + 2);
  },
);
