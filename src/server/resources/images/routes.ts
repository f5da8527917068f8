import type { imageRoutes, PullEvent } from '../../../api/images.js';
import type { HandlersOf } from '../../platform/calls.js';
import { pause } from '../../platform/util/async.js';
import type { Images } from './index.js';
import { presentImage } from './rows.js';

const REPORT_EVERY_MS = 200;

const lineOf = (event: PullEvent): string => `${JSON.stringify(event)}\n`;

export function imageHandlers(images: Images): HandlersOf<typeof imageRoutes> {
  return {
    async 'POST /v1/images/pull'({ caller, body, signal, identify }) {
      return presentImage(await images.pull(caller, body, { id: (await identify('image')).id, signal }));
    },

    async 'POST /v1/images/pull/stream'({ caller, body, signal, identify }) {
      const { id } = await identify('image');
      let progress: PullEvent = { type: 'progress', bytes: 0, total: 0 };
      let begin = () => {};
      const begun = new Promise<void>((resolve) => {
        begin = resolve;
      });
      function report(bytes: number, total: number): void {
        progress = { type: 'progress', bytes, total };
        begin();
      }
      const pulling = images.pull(caller, body, { id, signal, report });
      // Until a layer's bytes flow, a failure still gets its own status.
      await Promise.race([begun, pulling]);

      async function* lines(): AsyncGenerator<string> {
        for (;;) {
          yield lineOf(progress);
          const row = await Promise.race([pulling, pause(REPORT_EVERY_MS, signal)]);
          if (row) return yield lineOf(progress) + lineOf({ type: 'done', image: presentImage(row) });
        }
      }
      return { chunks: lines() };
    },

    'PUT /v1/images/archive': async ({ caller, query, upload, signal }) =>
      presentImage(await images.import(caller, query.name, upload, signal)),

    'GET /v1/images': ({ caller, query }) => images.list(caller.org_id, query),

    'DELETE /v1/images': ({ caller, query }) => images.remove(caller, query.name),
  };
}
