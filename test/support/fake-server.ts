import { setMaxListeners } from 'node:events';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Kysely } from 'kysely';
import { pino } from 'pino';
import { findHome } from '../../src/api/home.js';
import { readSettings } from '../../src/cli/settings.js';
import { Sandpen } from '../../src/sdk/index.js';
import { close, createApp, listen } from '../../src/server/frontends/app.js';
import { migrate } from '../../src/server/platform/database/migrate.js';
import { sqliteDialect } from '../../src/server/platform/database/sqlite.js';
import type { Driver } from '../../src/server/runtime/driver.js';
import { createFakeDriver, FakeHost } from '../../src/server/runtime/fake/driver.js';
import { createServices } from '../../src/server/services.js';
import { Failpoints } from './failpoints.js';

const BUNDLES = {
  current: 'bundle',
  folderOf: () => '/nowhere',
  obtain: async () => {},
  find: async (hash: string) => hash,
  sourceHash: async () => 'bundle',
  prune: async () => {},
};

/** Servers in this process, on one database and one fake host. Their clock jumps when told to, and their loops wait for `run`. */
export class FakeInstallation {
  readonly folder = mkdtempSync(join(tmpdir(), 'sandpen-test-'));
  readonly host = new FakeHost();
  readonly failpoints = new Failpoints();
  readonly clock = { skipped: 0, now: () => Date.now() + this.clock.skipped };
  readonly db = new Kysely({ dialect: this.failpoints.around(sqliteDialect(':memory:')) });
  readonly #stops = [];

  /** `adapt` may make the driver into another kind. */
  async start(flags = {}, serverId = 'one', adapt = (driver: Driver) => driver) {
    await migrate(this.db);
    const home = findHome({ SANDPEN_HOME: this.folder });
    const stopping = new AbortController();
    setMaxListeners(0, stopping.signal);
    const settings = readSettings(home, { 'pool-size': '0', ...flags });
    const { db, clock } = this;
    const core = { db, clock, log: pino({ level: 'silent' }), settings, serverId, ports: [], signal: stopping.signal };
    const openDriver = async () => adapt(createFakeDriver(this.host, this.failpoints.step));
    const features = await createServices(core, home, { openDriver, bundles: { ...BUNDLES } }, () => {});
    const app = createApp(core, features);
    const url = `http://127.0.0.1:${await listen(app, '127.0.0.1', [0])}`;
    this.#stops.push(() => stopping.abort() ?? close(app));
    const clientWith = (apiKey: string) => new Sandpen({ url, apiKey });
    return {
      client: clientWith(readFileSync(home.ownerKeyFile, 'utf8').trim()),
      clientWith,
      boxes: features.boxes,
      url,
      run: features.run,
    };
  }

  row(id: string) {
    return this.db.selectFrom('boxes').selectAll().where('id', '=', id).executeTakeFirstOrThrow();
  }

  async instanceOf(id: string) {
    return this.host.instances.get((await this.row(id)).instance_id);
  }

  async [Symbol.asyncDispose]() {
    await Promise.all(this.#stops.map((stop) => stop()));
    await this.db.destroy();
    rmSync(this.folder, { recursive: true });
  }
}
