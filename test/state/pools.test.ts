import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { SandpenError } from '../../src/api/errors.js';
import { GiB, MiB } from '../../src/api/limits.js';
import { LEASE_MS } from '../../src/server/platform/leases.js';
import { createSemaphore } from '../../src/server/platform/util/async.js';
import type { Driver } from '../../src/server/runtime/driver.js';
import { KEEP_MS } from '../../src/server/sandbox/boxes/pool-sizing.js';
import { FakeInstallation } from '../support/fake-server.js';
import { buildImage, ociArchive } from '../support/images.js';

/** A server with a default pool of one, whose pools change only when the test says so. */
async function open(installation: FakeInstallation, flags = {}, adapt?: (driver: Driver) => Driver) {
  const server = await installation.start({ 'pool-size': '1', ...flags }, 'one', adapt);
  const { client, boxes } = server;
  const { host, clock } = installation;
  const pooled = () => [...host.instances.values()].filter(({ guest }) => guest && !guest.claim);

  /** Creates a box a few seconds after the last, and tells whether its instance was there before. */
  async function create(asked = {}, by = client) {
    clock.skipped += 5000;
    const before = new Set(pooled().map(({ guest }) => guest));
    const box = await by.boxes.create(asked);
    const instance = await installation.instanceOf(box.id);
    return { box, instance, isHit: before.has(instance.guest) };
  }

  return {
    ...server,
    pooled,
    create,
    fill: boxes.pool.fill,
    /** The pre-started instances that have these files. */
    holding: (...files: string[]) =>
      pooled().filter(({ snapshots }) => `${snapshots.flatMap((id) => host.layers.get(id))}` === `${files}`),
    async earn(asked, by = client) {
      for (const _ of [1, 2]) await boxes.settled((await remove((await create(asked, by)).box)).id);
      await boxes.pool.fill();
    },
    async publish(name: string, file: string, carried = {}, by = client) {
      const box = await by.boxes.create();
      (await installation.instanceOf(box.id)).files.push(file);
      await box.promote({ name, ...carried });
      await boxes.settled((await remove(box)).id);
    },
    async tenant(name: string, quotas = {}) {
      await client.orgs.create({ name, ...quotas });
      return server.clientWith((await client.keys.create({ org: name, scopes: ['admin'] })).key);
    },
  };
}

async function remove(box) {
  await box.delete();
  return box;
}

const archiveWith = async (name: string) => ociArchive(await buildImage([[{ name }]]));

/** Pulls images by name, fixes limits at the start, and has no one host. */
function asCluster({ capabilities, runtime, host, ...driver }: Driver): Driver {
  return {
    ...driver,
    capabilities: { ...capabilities, pullsImages: { defaultImage: 'example.com/default', open: [] } },
    runtime: { ...runtime, setLimits: undefined },
    host: { ...host, total: undefined, reservedMemory: ({ memory }) => memory / 8 },
  };
}

describe('demand', () => {
  test('an environment in use gets a pool, which holds nothing of the box, and goes when the demand does', async () => {
    await using installation = new FakeInstallation();
    const { client, url, publish, create, fill, holding, pooled } = await open(installation);
    await client.vault.set('TOKEN', { value: 'value', plain: true });
    await publish('app', 'work', { env: { A: '1' }, secrets: ['TOKEN'], allow: ['example.com'], start: 'serve' });
    await create({ environment: 'app' });
    await fill();
    expect(holding('work')).toHaveLength(0);
    await create({ environment: 'app' });
    await fill();
    expect(holding('work').map(({ guest }) => guest.commands.size)).toEqual([0, 0]);
    expect(JSON.stringify(holding('work').map(({ boot }) => boot))).not.toMatch(/TOKEN|example\.com|serve/);

    const { instance, isHit } = await create({ environment: 'app' });
    expect(isHit).toBe(true);
    expect(instance.guest.claim).toMatchObject({ env: { A: '1', TOKEN: 'value' }, egress: { rules: ['example.com'] } });
    expect(instance.guest.commands.size).toBe(1);
    expect((await client.server.status()).pools).toMatchObject([
      { environment: 'app', pinned: false, size: 2, ready: 1, hits: 1, misses: 2 },
    ]);
    const metrics = await (await fetch(`${url}/metrics`)).text();
    expect(metrics).toContain('sandpen_pool_hits_total{kind="environment"} 1\n');
    expect(metrics).toContain('sandpen_pool_misses_total{kind="environment"} 2\n');

    installation.clock.skipped += KEEP_MS.least;
    await fill();
    expect(pooled()).toHaveLength(1);
    expect((await client.server.status()).pools).toEqual([]);
  });

  test('a hit adds one statement to the create, and starts nothing', async () => {
    await using installation = new FakeInstallation();
    const { publish, earn, create } = await open(installation);
    await publish('app', 'work');
    await earn({ environment: 'app' });
    installation.failpoints.reset();
    await create({ environment: 'app' });
    const steps = installation.failpoints.passed.filter((step) =>
      /pool|layer_holds|driver\.(start|setLimits)/.test(step),
    );
    expect(steps).toEqual(['db.delete pool #1']);
  });

  test('a burst that the default pool could not serve earns its org more of those boxes, for a while', async () => {
    await using installation = new FakeInstallation();
    const { client, tenant, create, fill, pooled } = await open(installation, { 'pool-size': '2' });
    const other = await tenant('other');
    async function burst(count: number, by = client) {
      await fill();
      const before = new Set(pooled().map(({ guest }) => guest));
      installation.clock.skipped += 5000;
      const boxes = await Promise.all(Array.from({ length: count }, () => by.boxes.create()));
      const instances = await Promise.all(boxes.map(({ id }) => installation.instanceOf(id)));
      await fill();
      return { hits: instances.filter(({ guest }) => before.has(guest)).length, pooled: pooled().length };
    }
    expect(await burst(2)).toEqual({ hits: 2, pooled: 2 });
    expect(await burst(5)).toEqual({ hits: 2, pooled: 6 });
    expect(await burst(5)).toEqual({ hits: 5, pooled: 6 });
    expect(await client.server.status()).toMatchObject({
      pool: { size: 2, ready: 2, hits: 6, misses: 3 },
      pools: [{ image: 'host', size: 4, ready: 4, hits: 3, misses: 0 }],
    });
    expect(await burst(3, other)).toMatchObject({ hits: 2 });

    installation.clock.skipped += KEEP_MS.least;
    await fill();
    expect(pooled()).toHaveLength(2);
    expect(await create()).toMatchObject({ isHit: true });
  });

  test("a box with other limits takes from its org's earned pool once the default pool is empty", async () => {
    await using installation = new FakeInstallation();
    const { client, tenant, create, fill } = await open(installation);
    await Promise.all([1, 2, 3].map(() => client.boxes.create()));
    await fill();
    for (const _ of [1, 2]) expect(await create({ memory: '1G' })).toMatchObject({ isHit: true });
    expect(await create({ memory: '1G' }, await tenant('other'))).toMatchObject({ isHit: false });
  });

  test('forks earn no pool', async () => {
    await using installation = new FakeInstallation();
    const { publish, create, fill, pooled } = await open(installation);
    await publish('app', 'work');
    for (const asked of [{}, { environment: 'app' }]) await (await create(asked)).box.fork({ count: 5 });
    await fill();
    expect(pooled().map(({ snapshots }) => snapshots)).toEqual([[]]);
  });

  test("other limits are set on a pooled box, until they have earned their own; another disk's never are", async () => {
    await using installation = new FakeInstallation();
    const { earn, create, fill } = await open(installation);
    await fill();
    expect(await create({ disk: '1G' })).toMatchObject({ isHit: false });
    installation.failpoints.reset();
    expect(await create({ memory: '1G' })).toMatchObject({ isHit: true });
    expect(installation.failpoints.passed).toContain('driver.setLimits #1');
    await earn({ memory: '1G', disk: '2G' });
    const { isHit, instance } = await create({ memory: '1G', disk: '2G' });
    expect([isHit, instance.boot.limits.memory, instance.boot.shape.disk]).toEqual([true, GiB, 2 * GiB]);
  });

  test('a create that is refused puts its instance back, and one that has died is started again or replaced', async () => {
    await using installation = new FakeInstallation();
    const { client, create, fill, pooled } = await open(installation, { 'pool-memory': '0' });
    await create({ name: 'taken' });
    await fill();
    await expect(client.boxes.create({ name: 'taken' })).rejects.toMatchObject({ code: 'already_exists' });
    expect(await create()).toMatchObject({ isHit: true });
    await fill();
    pooled()[0].guest = undefined;
    expect((await create()).box.info.state).toBe('running');
    expect((await client.server.status()).pool).toMatchObject({ hits: 1, misses: 2 });

    await fill();
    pooled()[0].guest = undefined;
    installation.clock.skipped += 30_000;
    await fill();
    expect(await create()).toMatchObject({ isHit: true });
  });

  test('--pool-size 0 starts nothing, and a pin says so', async () => {
    await using installation = new FakeInstallation();
    const { client, publish, earn, fill, pooled } = await open(installation, { 'pool-size': '0' });
    await publish('app', 'work');
    await earn({ environment: 'app' });
    expect((await client.environments.set('app', { pool: 2 })).warnings.join()).toContain('--pool-size 0');
    await fill();
    expect(pooled()).toEqual([]);
  });

  test('idle pools make no query, and follow a change by themselves', { tags: 'slow' }, async () => {
    await using installation = new FakeInstallation();
    const { client, boxes, publish, holding } = await open(installation);
    await publish('app', 'work');
    boxes.pool.run();
    await client.environments.set('app', { pool: 2 });
    await expect.poll(() => holding('work')).toHaveLength(2);
    await sleep(500);
    installation.failpoints.reset();
    installation.clock.skipped += 60_000;
    await expect.poll(() => installation.failpoints.passed).toContain('driver.room #2');
    expect(installation.failpoints.passed.filter((step) => step.startsWith('db.'))).toEqual([]);
  });
});

describe('what a name means', () => {
  test("an org never gets another's instance, though names and layers are the same, nor sees its pools", async () => {
    await using installation = new FakeInstallation();
    const { client, clientWith, tenant, publish, earn, create } = await open(installation);
    const team = await tenant('team');
    for (const [by, file] of [
      [client, 'ours'],
      [team, 'theirs'],
    ] as const) {
      await publish('app', file, {}, by);
      await by.images.import(await archiveWith('same'), { name: 'base' });
    }
    await earn({ environment: 'app' });
    await earn({ image: 'base' });
    for (const asked of [{ environment: 'app' }, { image: 'base' }]) {
      expect(await create({ ...asked, memory: '1G' }, team)).toMatchObject({ isHit: false });
      expect(await create(asked, team)).toMatchObject({ isHit: false });
      expect(await create(asked)).toMatchObject({ isHit: true });
    }
    expect((await team.server.status()).pools).toEqual([]);
    const { key } = await client.keys.create({ scopes: ['boxes:write'] });
    expect((await clientWith(key).server.status()).pools).toEqual([]);
    expect((await client.server.status()).pools).toHaveLength(2);
  });

  test('a pool follows a new version and a pinned bundle, and serves nothing stale meanwhile', async () => {
    await using installation = new FakeInstallation();
    const { client, publish, earn, create, fill, holding } = await open(installation);
    await publish('app', 'first');
    await earn({ environment: 'app' });
    await publish('app', 'second');
    expect(await create({ environment: 'app' })).toMatchObject({ isHit: false });
    await fill();
    expect([holding('first').length, holding('second').length]).toEqual([0, 2]);
    await earn({ environment: 'app@1' });
    expect([holding('first').length, holding('second').length]).toEqual([2, 2]);

    await client.environments.set('app', { bundle: 'older' });
    expect(await create({ environment: 'app' })).toMatchObject({ isHit: false });
    await fill();
    const { isHit, instance, box } = await create({ environment: 'app' });
    expect([isHit, instance.boot.shape.bundle, box.info.bundle]).toEqual([true, 'older', 'older']);
  });

  test('a delete or a moved tag frees the layers at once, and only after the instances on them have gone', async () => {
    await using installation = new FakeInstallation();
    const { host, failpoints } = installation;
    const { client, publish, earn, create, fill, pooled } = await open(installation);
    await publish('app', 'work');
    await client.images.import(await archiveWith('old'), { name: 'base' });
    await earn({ environment: 'app' });
    await earn({ image: 'base' });

    async function expectLeft(change: () => Promise<unknown>, instances: number, layers: number) {
      let atRemoval: number | undefined;
      failpoints.reset();
      failpoints.arm('driver.removeLayer #1', () => {
        atRemoval = pooled().length;
      });
      await change();
      expect([atRemoval, host.layers.size]).toEqual([instances, layers]);
      await fill();
    }
    await expectLeft(() => client.environments.remove('app'), 3, 1);
    await expectLeft(async () => client.images.import(await archiveWith('new'), { name: 'base' }), 1, 1);
    const { isHit, instance, box } = await create({ image: 'base' });
    expect([isHit, instance.boot.shape.imageLayers]).toEqual([true, [...host.layers.keys()]]);

    // A box keeps the layers, and the pool goes all the same.
    await client.images.remove('base');
    await fill();
    expect([pooled().length, host.layers.size]).toEqual([1, 1]);
    await box.delete();
    await expect.poll(() => host.layers.size).toBe(0);
  });

  test('a delete during a refill leaves the layer until that instance has gone', async () => {
    await using installation = new FakeInstallation();
    const { host, failpoints } = installation;
    const { client, publish, fill } = await open(installation);
    await publish('app', 'work');
    await fill();
    await client.environments.set('app', { pool: 1 });
    let layers: number | undefined;
    failpoints.reset();
    failpoints.arm('driver.start #1', async () => {
      await client.environments.remove('app');
      layers = host.layers.size;
    });
    await fill();
    expect([layers, host.layers.size, host.instances.size]).toEqual([1, 0, 1]);
  });

  test('a shape that fails to start is tried ever less often, and holds up no other', async () => {
    await using installation = new FakeInstallation();
    let tries = 0;
    let isBroken = false;
    const { client, publish, fill, holding, pooled } = await open(installation, {}, (driver) => {
      const start: Driver['runtime']['start'] = (id, boot) => {
        if (!isBroken || boot.shape.snapshots.length === 0) return driver.runtime.start(id, boot);
        tries++;
        throw new Error('It is broken.');
      };
      return { ...driver, runtime: { ...driver.runtime, start } };
    });
    await publish('app', 'work');
    isBroken = true;
    await client.environments.set('app', { pool: 3 });
    for (let seconds = 0; seconds < 120; seconds++) {
      await fill();
      installation.clock.skipped += 1000;
    }
    expect([tries, pooled().length]).toEqual([5, 1]);
    expect((await client.server.status()).pools).toMatchObject([{ ready: 0, error: 'It is broken.' }]);
    isBroken = false;
    installation.clock.skipped += 60_000;
    await fill();
    expect(holding('work')).toHaveLength(3);
  });
});

describe('pins', () => {
  test('a pin holds whatever the demand, carries over to a new version, and can be lifted', async () => {
    await using installation = new FakeInstallation();
    const { client, publish, earn, fill, holding } = await open(installation);
    await publish('app', 'first');
    expect(await client.environments.set('app', { pool: 3 })).toMatchObject({ pool: 3, warnings: [] });
    await client.environments.set('app', { allow: ['example.com'] });
    await publish('app', 'second');
    installation.clock.skipped += 2 * KEEP_MS.most;
    await fill();
    expect([holding('first').length, holding('second').length]).toEqual([0, 3]);

    await client.environments.set('app', { pool: 0 });
    await earn({ environment: 'app' });
    expect(holding('second')).toHaveLength(0);
    expect(await client.environments.set('app', { pool: null })).toMatchObject({ pool: null });
    await fill();
    expect(holding('second')).toHaveLength(2);
  });

  test("pins have a limit, need the right to make boxes, and stay within the org's quotas", async () => {
    await using installation = new FakeInstallation();
    const { client, clientWith, tenant, publish, create, fill, holding } = await open(installation);
    for (const name of ['app', 'other']) await publish(name, name);
    for (const pool of [101, -1, 1.5])
      await expect(client.environments.set('app', { pool })).rejects.toMatchObject({ code: 'invalid_request' });
    await client.environments.set('app', { pool: 60 });
    await expect(client.environments.set('other', { pool: 41 })).rejects.toMatchObject({ code: 'quota_exceeded' });
    const editor = clientWith((await client.keys.create({ scopes: ['environments:write'] })).key);
    await expect(editor.environments.set('other', { pool: 1 })).rejects.toMatchObject({ code: 'forbidden' });
    await editor.environments.set('app', { pool: null });

    const team = await tenant('team', { max_boxes: 6, max_memory: '1G', max_disk: '8G' });
    await publish('app', 'theirs', {}, team);
    await expect(team.environments.set('app', { pool: 7 })).rejects.toMatchObject({ code: 'quota_exceeded' });
    await team.environments.set('app', { pool: 6 });
    await fill();
    expect(holding('theirs')).toHaveLength(4);
    expect((await team.server.status()).pools).toMatchObject([{ pinned: true, wanted: 6, size: 4 }]);
    expect(await create({ environment: 'app' }, team)).toMatchObject({ isHit: true });
    await client.orgs.set('team', { max_boxes: 2 });
    await fill();
    expect(holding('theirs').length).toBeLessThanOrEqual(2);
  });

  test('a box with no limit on memory takes no pre-started box that has one', async () => {
    await using installation = new FakeInstallation();
    const { publish, earn, create } = await open(installation, { 'default-memory': '0' });
    await publish('app', 'work');
    await earn({ environment: 'app', memory: '128M' });
    expect((await create({ environment: 'app' })).instance.boot.limits.memory).toBeNull();
  });

  test('servers divide a pin, take from each other, and make up for one that has died', async () => {
    await using installation = new FakeInstallation();
    const { db, clock } = installation;
    const { client, boxes, publish, create, fill, holding } = await open(installation);
    const other = await installation.start({ 'pool-size': '1' }, 'two');
    const alive = { version: '', setup: '', alive_until: clock.now() + 60_000 };
    await db
      .insertInto('servers')
      .values(['one', 'two'].map((id) => ({ id, ...alive })))
      .execute();
    await publish('app', 'work');
    await client.environments.set('app', { pool: 3 });
    await other.boxes.pool.fill();
    expect(holding('work')).toHaveLength(1);
    expect(await create({ environment: 'app' })).toMatchObject({ isHit: true });
    await other.boxes.pool.fill();
    await fill();
    expect(holding('work')).toHaveLength(3);

    clock.skipped += 60_000 + LEASE_MS;
    await boxes.pool.refresh();
    await fill();
    expect(holding('work')).toHaveLength(3);
    expect(await db.selectFrom('pool').select('server_id').distinct().execute()).toEqual([{ server_id: 'one' }]);
  });
});

describe('room', () => {
  test('an org that has the whole budget gives up half when another wants it', async () => {
    await using installation = new FakeInstallation();
    const { client, tenant, publish, fill, holding } = await open(installation, { 'pool-memory': '96M' });
    const team = await tenant('team');
    await publish('app', 'ours');
    await publish('app', 'theirs', {}, team);
    await client.environments.set('app', { pool: 100 });
    await fill();
    expect(holding('ours')).toHaveLength(6);
    await team.environments.set('app', { pool: 4 });
    await fill();
    expect([holding('ours').length, holding('theirs').length]).toEqual([3, 3]);
  });

  test('pooled boxes give way to a start that needs their memory, and shrink as other boxes take it', async () => {
    await using installation = new FakeInstallation();
    const { host } = installation;
    const { client, publish, create, fill, holding, pooled } = await open(installation);
    await publish('app', 'work');
    await client.environments.set('app', { pool: 8 });
    await fill();
    const leave = (bytes: number) => {
      const had = pooled().length;
      host.free = () => ({ disk: 100 * GiB, memory: 128 * MiB + bytes + (had - pooled().length) * 16 * MiB });
    };
    leave(-20 * MiB);
    await create({ disk: '1G' });
    expect([holding('work').length, pooled().length]).toEqual([6, 7]);
    leave(32 * MiB);
    await fill();
    expect(holding('work')).toHaveLength(4);
  });

  test('pooled disks give way to a box that needs their room, and not to one that could never fit', async () => {
    await using installation = new FakeInstallation();
    const { host } = installation;
    const { earn, create, pooled } = await open(installation, { 'disk-reserve': '0' });
    const reserved = () => [...host.instances.values()].reduce((sum, { boot }) => sum + boot.shape.disk, 0);
    host.free = () => ({ disk: 100 * GiB - reserved(), memory: 16 * GiB });
    await earn({ disk: '10G' });
    await (await create({ disk: '101G' })).box.delete();
    await expect.poll(reserved).toBe(20 * GiB);
    await create({ disk: '85G' });
    expect(pooled().map(({ boot }) => boot.shape.disk)).toEqual(expect.arrayContaining([null, 10 * GiB]));
    expect(reserved()).toBe(95 * GiB);
  });

  /** A host of 100G, whose driver takes a moment to reserve a disk and refuses one that does not fit. */
  async function openSmallHost(installation: FakeInstallation) {
    const { host } = installation;
    const reserved = () => [...host.instances.values()].reduce((sum, { boot }) => sum + boot.shape.disk, 0);
    host.free = () => ({ disk: 100 * GiB - reserved(), memory: 16 * GiB });
    const inTurn = createSemaphore(1);
    return open(installation, { 'disk-reserve': '0' }, (driver) => {
      const start: Driver['runtime']['start'] = (id, boot) =>
        inTurn(async () => {
          await sleep(20);
          if (boot.shape.disk > host.free().disk) throw new SandpenError('host_full', 'No room.');
          await driver.runtime.start(id, boot);
        });
      return { ...driver, runtime: { ...driver.runtime, start } };
    });
  }

  test('pooled disks give way to creates that each fit alone, until the host is really full', async () => {
    await using installation = new FakeInstallation();
    const { client, earn } = await openSmallHost(installation);
    await earn({ disk: '10G' });
    const results = await Promise.allSettled([1, 2, 3, 4].map(() => client.boxes.create({ disk: '32G' })));
    expect(results.map(({ reason }) => reason?.code ?? 'made').sort()).toEqual(['host_full', 'made', 'made', 'made']);
  });

  test('a pooled disk that is still being made gives way too', async () => {
    await using installation = new FakeInstallation();
    const { client, boxes, earn, create } = await openSmallHost(installation);
    await earn({ disk: '10G' });
    await create({ disk: '10G' });
    installation.clock.skipped += 5000;
    await boxes.pool.pass();
    expect((await client.boxes.create({ disk: '90G' })).info.state).toBe('running');
  });
});

describe('on a cluster', () => {
  test('limits are part of the shape, pods count by what they reserve, and `latest` is pulled each time', async () => {
    await using installation = new FakeInstallation();
    const { earn, create, pooled } = await open(installation, { 'pool-memory': '256M' }, asCluster);
    await earn({ image: 'example.com/app' });
    expect(pooled()).toHaveLength(1);
    await earn({ image: 'example.com/app:1' });
    expect(pooled().map(({ boot }) => boot.shape.image)).toEqual(['example.com/default', 'example.com/app:1']);
    expect(await create({ image: 'example.com/app:1', memory: '1G' })).toMatchObject({ isHit: false });
    expect(await create({ memory: '1G' })).toMatchObject({ isHit: false });
    expect(await create({ image: 'example.com/app:1' })).toMatchObject({ isHit: true });
    expect(await create()).toMatchObject({ isHit: true });
  });

  test('a pod that the cluster refuses takes the place of pooled ones', async () => {
    await using installation = new FakeInstallation();
    const { earn, create, fill, pooled } = await open(installation, {}, asCluster);
    await earn({ image: 'example.com/app:1' });
    installation.failpoints.reset();
    installation.failpoints.arm('driver.start #1', () => Promise.reject(new SandpenError('host_full', 'No room.')));
    expect((await create({ memory: '4G' })).box.info.state).toBe('running');
    await fill();
    expect(pooled().map(({ boot }) => boot.shape.image)).toEqual(['example.com/default']);
  });
});

describe('turns', () => {
  /** While `gate.isClosed`, each start waits until the test lets it go. */
  function gated() {
    const gate = { isClosed: false, waiting: [] as { memory: number; go(): void }[], adapt: undefined };
    gate.adapt = (driver: Driver): Driver => {
      const start: Driver['runtime']['start'] = async (id, boot) => {
        if (gate.isClosed) await new Promise<void>((go) => gate.waiting.push({ memory: boot.limits.memory, go }));
        return driver.runtime.start(id, boot);
      };
      return { ...driver, runtime: { ...driver.runtime, start } };
    };
    return gate;
  }

  async function until(isDone: () => boolean | Promise<boolean>) {
    while (!(await isDone())) await nextTurn();
  }

  test("during one org's 200 creates, another's first waits for none, and its next get half of the places", async () => {
    await using installation = new FakeInstallation();
    const gate = gated();
    const { client, tenant } = await open(installation, { 'pool-size': '0' }, gate.adapt);
    const team = await tenant('team');
    const recorded = async () => (await installation.db.selectFrom('boxes').select('id').execute()).length;
    gate.isClosed = true;
    const burst = Array.from({ length: 200 }, () => client.boxes.create());
    await expect.poll(recorded).toBe(200);
    const others = Array.from({ length: 6 }, () => team.boxes.create({ memory: '1G' }));
    await expect.poll(recorded).toBe(206);
    await expect.poll(() => gate.waiting.map(({ memory }) => memory / GiB)).toEqual([2, 2, 2, 2, 1]);

    const order = [];
    while (order.length < 206) {
      await until(() => gate.waiting.length >= Math.min(4, 206 - order.length));
      const { memory, go } = gate.waiting.shift();
      order.push(memory / GiB);
      go();
    }
    await Promise.all([...burst, ...others]);
    expect(order.lastIndexOf(1)).toBeLessThanOrEqual(4 + 2 * 6);
  });

  test('refills wait for a box that was just handed over, and for longer while the pool has others', async () => {
    await using installation = new FakeInstallation();
    const { clock } = installation;
    let now = Date.now();
    clock.now = () => now;
    const { client, boxes, fill, pooled } = await open(installation, { 'pool-size': '4' });
    const readyAfter = async (ms: number) => {
      now += ms;
      await boxes.pool.pass();
      await boxes.pool.idle();
      return pooled().length;
    };
    await fill();
    await client.boxes.create();
    expect([await readyAfter(299), await readyAfter(1)]).toEqual([3, 4]);
    for (const _ of [1, 2]) await client.boxes.create();
    expect([await readyAfter(49), await readyAfter(1), await readyAfter(1)]).toEqual([2, 3, 3]);
    // The last of these misses, after which waiting would cost the caller more than it saves.
    for (const _ of [1, 2, 3, 4]) await client.boxes.create();
    expect([await readyAfter(0), await readyAfter(0)]).toEqual([1, 2]);
  });

  test("a refill that hangs holds up only its own org's", async () => {
    await using installation = new FakeInstallation();
    const gate = gated();
    const { client, boxes, publish, fill, holding } = await open(installation, {}, gate.adapt);
    await publish('app', 'work');
    await fill();
    await client.environments.set('app', { pool: 2 });
    gate.isClosed = true;
    installation.clock.skipped += 1000;
    await boxes.pool.pass();
    await until(() => gate.waiting.length === 1);
    gate.isClosed = false;
    await client.boxes.create();
    installation.clock.skipped += 2000;
    await boxes.pool.pass();
    await expect.poll(async () => (await client.server.status()).pool.ready).toBe(1);
    await boxes.pool.pass();
    expect(holding('work')).toHaveLength(0);
    gate.waiting[0].go();
    await fill();
    expect(holding('work')).toHaveLength(2);
  });

  test('during a burst, only the empty pools of others are refilled, one box a second', async () => {
    await using installation = new FakeInstallation();
    const { clock } = installation;
    let now = Date.now();
    clock.now = () => now;
    const gate = gated();
    const { client, boxes, tenant, publish, holding, pooled } = await open(installation, {}, gate.adapt);
    const team = await tenant('team');
    await publish('app', 'ours');
    await publish('app', 'theirs', {}, team);
    await team.environments.set('app', { pool: 3 });
    gate.isClosed = true;
    const burst = Array.from({ length: 10 }, () => client.boxes.create({ environment: 'app' }));
    await expect
      .poll(async () => (await client.server.status()).pools)
      .toContainEqual(expect.objectContaining({ misses: 10 }));
    await until(() => gate.waiting.length === 4);
    gate.isClosed = false;

    const counts = [];
    for (const ms of [0, 999, 1, 0, 1000, 0, 1000, 1000]) {
      now += ms;
      await boxes.pool.pass();
      await boxes.pool.idle();
      counts.push(pooled().length);
    }
    expect(counts).toEqual([0, 0, 1, 1, 2, 2, 2, 2]);
    expect([holding().length, holding('theirs').length]).toEqual([1, 1]);
    for (const { go } of gate.waiting) go();
    await Promise.all(burst);
  });
});
