import { hasCode } from '../../../../api/errors.js';
import type { BoxRow } from '../../../platform/database/schema.js';
import { readBox, readBoxes } from '../../../sandbox/boxes/rows.js';
import type { E2bContext } from '../context.js';
import { notRunning, unsupported } from '../errors.js';
import { type Exchange, whenOver } from '../exchange.js';
import { isUp } from '../sandboxes.js';
import { filesystemMethods } from './filesystem.js';
import { processMethods } from './processes.js';
import { admit, begin } from './request.js';
import { refuseCall } from './rpc.js';
import { allowBrowsers, transferMethods } from './transfers.js';
import { watchMethods } from './watches.js';

const ENVD_PORT = '49983';

/** Stands in for envd, E2B's guest, in every sandbox. Nothing of it runs in a box. */
export function createEnvd(context: E2bContext) {
  const { db } = context;
  const methods = new Map(
    Object.entries({ ...processMethods(context), ...filesystemMethods, ...watchMethods(context), ...transferMethods }),
  );
  const open = new Map<Exchange, BoxRow>();

  async function answer(exchange: Exchange): Promise<void> {
    const { request, response, path } = exchange;
    if ((request.headers['e2b-sandbox-port'] ?? ENVD_PORT) !== ENVD_PORT)
      throw unsupported("E2B's code interpreter", 'Run code with commands.run(), and reach a port at getHost().');
    if (path === '/files' && allowBrowsers(exchange)) return;
    const { caller, box } = await admit(context, exchange);
    if (path === '/health') {
      exchange.route = path;
      if (!isUp(box)) throw notRunning(box);
      return void response.writeHead(204).end();
    }

    const method = methods.get(`${request.method} ${path}`);
    if (!method) throw unsupported(`${request.method} ${path.slice(0, 200)} in a sandbox`);
    exchange.route = path;
    try {
      const visit = await begin(context, exchange, caller, box);
      open.set(exchange, visit.box);
      whenOver(exchange, () => open.delete(exchange));
      await method(visit);
    } catch (error) {
      // To the package, a missing file and a missing sandbox are different errors.
      const now = hasCode(error, 'not_found', 'wrong_state', 'box_failed') && (await readBox(db, box.id));
      throw now && !isUp(now) ? notRunning(now) : error;
    }
  }

  /** A frozen guest would otherwise leave its clients waiting. */
  async function recheck(): Promise<void> {
    const [waiting, ids] = [[...open], new Set([...open.values()].map(({ id }) => id))];
    if (ids.size === 0) return;
    const boxes = await readBoxes(db, [...ids]);
    const down = new Map(boxes.filter((box) => !isUp(box)).map((box) => [box.id, box]));
    for (const [exchange, { id }] of waiting) if (down.has(id)) exchange.end(notRunning(down.get(id)));
  }

  return { answer, refuseCall, recheck };
}
