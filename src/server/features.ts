import type { Home } from '../contract/home.js';
import { providerOf } from './agents/index.js';
import { forgetOldAttempts } from './auth/idempotency.js';
import { createKeyWatch } from './auth/key-watch.js';
import { ensureOwner, OWNER_KEY } from './auth/owner.js';
import { accessHandlers } from './auth/routes.js';
import { backupHandlers } from './backup/routes.js';
import type { BoxParts } from './boxes/context.js';
import { type Boxes, createBoxes } from './boxes/index.js';
import { unusedLayers } from './boxes/layers.js';
import { boxHandlers, snapshotHandlers } from './boxes/routes.js';
import type { FindTarget } from './boxes/target.js';
import { bundleHandlers } from './bundles/routes.js';
import { shareBundles } from './bundles/shared.js';
import { consoleHandlers } from './console/routes.js';
import { createSignIns } from './console/sign-ins.js';
import { createCronjobs } from './cronjobs/index.js';
import { createKeyless } from './dispatch/keyless.js';
import { dispatchHandlers } from './dispatch/routes.js';
import { createE2b } from './e2b/index.js';
import { type Authority, createAuthority } from './egress/authority.js';
import { createFirewall } from './egress/firewall.js';
import { createProxy } from './egress/proxy.js';
import { egressHandlers } from './egress/routes.js';
import { environmentHandlers } from './environments/routes.js';
import { withEvents } from './events/index.js';
import { createExecs } from './execs/index.js';
import { execHandlers } from './execs/routes.js';
import { fileHandlers } from './files/routes.js';
import { bounded } from './files/uploads.js';
import { createGate } from './gate/index.js';
import { gateHandlers } from './gate/routes.js';
import { createTickets } from './gate/tickets.js';
import type { Service } from './http/serve.js';
import { createImages } from './images/index.js';
import { imageHandlers } from './images/routes.js';
import { createMcpRoute } from './mcp/route.js';
import { createDialler } from './net/dialler.js';
import { createNotifications } from './notifications/index.js';
import { withDiskQuota } from './operations/disk-quota.js';
import { createMetrics } from './operations/metrics.js';
import { resealAll } from './operations/reseal.js';
import { serverHandlers } from './operations/routes.js';
import { createRepos } from './repos/index.js';
import { runRetention } from './retention/index.js';
import { joinServers } from './servers/index.js';
import { describeSetup } from './servers/setup.js';
import { createSessions } from './sessions/index.js';
import { sessionHandlers } from './sessions/routes.js';
import { createSkills } from './skills/index.js';
import { createStorage } from './storage/index.js';
import { storageHandlers } from './storage/routes.js';
import type { Blobs } from './store/blobs.js';
import { openBlobs } from './store/open-blobs.js';
import type { Core } from './support/core.js';
import { inBackground, repeat } from './support/tasks.js';
import { createTerminals } from './terminals/index.js';
import { terminalHandlers } from './terminals/routes.js';
import { usageHandlers } from './usage/routes.js';
import { createVault } from './vault/index.js';
import { keyFolderOf, readKey } from './vault/key-folder.js';
import { openKeyring } from './vault/keyring.js';
import { vaultHandlers } from './vault/routes.js';
import { createWorkspaces } from './workspaces/index.js';
import { workspaceHandlers } from './workspaces/routes.js';

export type OpenDriver = (lent: { blobs: Blobs; authority: Authority }) => Promise<BoxParts['driver']>;

export interface Features extends Service {
  boxes: Boxes;
  /** Starts the proxy, the timers and the pool, once the server's own ports are known. They end with the core's signal. */
  run(): Promise<void>;
  /** Call once the core's signal has aborted. */
  finish(): Promise<void>;
}

/** Builds the floors from the ground up, and takes over what an earlier server left. */
export async function createFeatures(
  core: Core,
  home: Home,
  { openDriver, bundles: ownBundles }: Pick<BoxParts, 'bundles'> & { openDriver: OpenDriver },
  stop: () => void,
): Promise<Features> {
  const base = withEvents(core);
  const keys = keyFolderOf(base.settings['keys-dir'], home.data);
  const owner = await ensureOwner(base, home.ownerKeyFile, keys.given ? readKey(keys, OWNER_KEY) : undefined);
  const keyWatch = createKeyWatch(base);
  const signIns = createSignIns(base);
  const keyring = openKeyring(keys);
  const blobs = await openBlobs(base.settings, home.data);
  const storage = createStorage(base, blobs);
  const bundles = shareBundles(base, ownBundles, storage.shelf);
  const [vault, dialler] = [createVault(base, keyring), createDialler(base)];
  const authority = createAuthority(keys, base.clock);
  if (keys.given) await authority.certificate();
  const driver = await openDriver({ blobs, authority });
  const firewall = createFirewall(base, vault, authority);
  const proxy = createProxy(base, firewall, dialler, authority);
  const images = createImages(base, {
    driver,
    dialler,
    vault,
    dataDir: home.data,
    unusedElsewhere: (layers) => unusedLayers(base.db, layers),
  });
  const boxes: Boxes = createBoxes(base, { driver, firewall, vault, bundles, images });
  const tickets = createTickets(keyring.ticketKey, base.clock);
  const execs = createExecs(base, boxes);
  const repos = createRepos(base, boxes, execs, vault);
  const sessions = createSessions(base, boxes, execs);

  const skills = createSkills({ ...base, boxes, execs, storage, vault, driver });
  const workspaces = createWorkspaces({ ...base, boxes, execs, vault }, home, owner.org_id);
  const notifications = createNotifications(base, keyring, owner);
  const terminals = createTerminals({ ...base, boxes, execs, vault, workspaces, notifications });
  const cronjobs = createCronjobs(workspaces.context, terminals);
  const metrics = createMetrics(base, boxes);
  const findTarget: FindTarget = ({ caller, params }) =>
    ({ boxes, sessions, terminals })[params.holder].target(caller, params.id);
  const e2b = createE2b(base, {
    boxes,
    execs,
    vault,
    keyWatch,
    serverKey: keyring.ticketKey,
    handlers: () => features.handlers,
    observe: metrics.observe,
  });

  const membership = await joinServers(base, () => describeSetup(base.settings, home.data, keyring, blobs));
  if (membership.alone) await inBackground(base, 'encrypting stored values anew', resealAll(base.db, keyring));
  await boxes.reconciler.recover(membership.alone);
  await execs.recover();
  await inBackground(base, 'removing unused layers', images.collect());
  await execs.adopt();

  const features: Features = {
    handlers: withDiskQuota(base.db, driver, {
      ...accessHandlers(base, owner, keyWatch, driver.enforced),
      ...boxHandlers(base, boxes),
      ...snapshotHandlers(boxes),
      ...environmentHandlers(base, { bundles, vault, driver, collect: images.collect }),
      ...bundleHandlers(base, bundles, boxes.pool.fill),
      ...execHandlers(base, boxes, execs, findTarget),
      ...fileHandlers(base, boxes, findTarget),
      ...vaultHandlers(base, vault, providerOf, async (org_id, name) => {
        await proxy.recheck();
        await boxes.spreadSecret(org_id, name);
      }),
      ...imageHandlers(images),
      ...egressHandlers(base, boxes, vault, proxy, findTarget),
      ...gateHandlers(base, boxes, tickets, findTarget),
      ...consoleHandlers(base, signIns, driver),
      ...usageHandlers(base, boxes, findTarget),
      ...sessionHandlers(base, boxes, sessions),
      ...backupHandlers(base, { home, owner, keys, blobs, bundles, images, boxes, places: workspaces.places }),
      ...serverHandlers(base, { boxes, driver, bundles, metrics, stop }),
      ...storageHandlers(base, storage, (upload, stated) =>
        bounded(upload, { stated, max: base.settings['max-upload'], requireRoom: boxes.requireRoom }),
      ),
      ...skills.handlers,
      ...workspaceHandlers(workspaces.context, cronjobs.noteEmpty),
      ...cronjobs.handlers,
      ...terminalHandlers(terminals),
      ...dispatchHandlers(terminals, workspaces.context),
    }),
    boxes,
    keyWatch,
    mcp: createMcpRoute(base),
    gate: createGate(base, boxes, tickets, keyWatch, e2b.usher),
    e2b,
    signIns,
    admitKeyless: createKeyless(base, owner),
    observe: metrics.observe,
    async run() {
      await driver.serveEgress(proxy.accept, base.signal);
      repeat(base, 'checking open connections', 1000, proxy.recheck);
      boxes.reconciler.run();
      for (const feature of [skills, terminals, notifications, cronjobs]) feature.run();
      runRetention(base, driver);
      repeat(base, 'adopting commands', 2000, execs.adopt);
      repeat(base, 'checking the pins of git repos', 500, workspaces.restorePins);
      repeat(base, 'adopting clones', 2000, repos.adopt);
      repeat(base, 'removing unused layers', 600_000, images.collect);
      repeat(base, 'freeing stored bytes', 60_000, storage.shelf.sweep);
      repeat(base, 'sharing the bundle', 60_000, bundles.share);
      repeat(base, 'ending sessions', 250, sessions.sweep);
      repeat(base, 'checking the keys of open streams', 1000, keyWatch.recheck);
      repeat(base, 'checking the sandboxes of open streams', 500, e2b.recheck);
      repeat(base, 'forgetting old sign-ins', 600_000, signIns.forgetExpired);
      repeat(base, 'forgetting idempotency keys', 600_000, () => forgetOldAttempts(base));
    },
    finish: () => cronjobs.finish().then(boxes.finish).finally(membership.leave),
  };
  return features;
}
