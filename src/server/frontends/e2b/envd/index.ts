import { hasCode } from '../../../../api/errors.js';
import { createWatchlist } from '../../../platform/net/watchlist.js';
import { boxTopic, readBox } from '../../../sandbox/boxes/rows.js';
import { whenOver } from '../../http/exchange.js';
import type { E2bContext } from '../context.js';
import { notRunning, unsupported } from '../errors.js';
import type { E2bExchange } from '../exchange.js';
import { isUp } from '../sandboxes.js';
import { filesystemMethods } from './filesystem.js';
import { processMethods } from './processes.js';
import { admit, begin } from './request.js';
import { allowBrowsers, transferMethods } from './transfers.js';
import { watchMethods } from './watches.js';

const ENVD_PORT = '49983';

/** Stands in for envd, E2B's guest, in every sandbox. Nothing of it runs in a box. */
export function createEnvd(context: E2bContext): (exchange: E2bExchange) => Promise<void> {
  const { db } = context;
  const methods = new Map(
    Object.entries({ ...processMethods(context), ...filesystemMethods, ...watchMethods(context), ...transferMethods }),
  );
  // A paused box's guest is frozen, and would leave its clients waiting.
  const open = createWatchlist(context, {
    name: 'checking the sandbox of open streams',
    topics: (id) => [boxTopic(id)],
    async check(id) {
      const box = await readBox(db, id);
      return isUp(box) ? undefined : notRunning(box);
    },
  });

  async function answer(exchange: E2bExchange): Promise<void> {
    const { request, response, path } = exchange;
    if ((request.headers['e2b-sandbox-port'] ?? ENVD_PORT) !== ENVD_PORT)
      throw unsupported("E2B's code interpreter", 'Run code with commands.run(), and reach a port at getHost().');
    if (path === '/files' && allowBrowsers(exchange)) return;
    const { caller, box } = await admit(context, exchange);
    if (path === '/health') {
      exchange.route = `e2b:${path}`;
      if (!isUp(box)) throw notRunning(box);
      response.writeHead(204).end();
      return;
    }

    const method = methods.get(`${request.method} ${path}`);
    if (!method) throw unsupported(`${request.method} ${path.slice(0, 200)} in a sandbox`);
    exchange.route = `e2b:${path}`;
    try {
      const call = await begin(context, exchange, caller, box);
      whenOver(exchange, open.watch(box.id, exchange));
      await method(call);
    } catch (error) {
      // To the package, a missing file and a missing sandbox are different errors.
      const now = hasCode(error, 'not_found', 'wrong_state', 'box_failed') && (await readBox(db, box.id));
      throw now && !isUp(now) ? notRunning(now) : error;
    }
  }

  return answer;
}
