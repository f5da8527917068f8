import type { IncomingHttpHeaders } from 'node:http';
import type { FileEntry } from '../../../../api/files.js';
import type { Bytes } from '../../../platform/blobs/blobs.js';
import type { Download } from '../../../platform/calls.js';
import { inBackground } from '../../../platform/util/async.js';
import type { BoxClient } from '../../../sandbox/execs/box-client.js';
import { bounded } from '../../../sandbox/files/uploads.js';
import type { Asker, WorkspaceContext } from './context.js';
import { openHelper, pathWithin } from './helper.js';
import { folderOf } from './places.js';
import { requireWriter } from './rows.js';

type Upload = Asker & { upload: Bytes; headers: IncomingHttpHeaders };

export async function readFile(context: WorkspaceContext, asker: Asker, name: string, path: string): Promise<Download> {
  const place = await context.places.find(asker.caller.org_id, name);
  const helper = await openHelper(context, asker, [folderOf(place, true)]);
  // The bytes are sent after this has returned.
  const close = () => inBackground(context, 'closing a helper box', Promise.resolve(helper[Symbol.asyncDispose]()));
  if (asker.signal.aborted) close();
  asker.signal.addEventListener('abort', close, { once: true });

  const real = await pathWithin(helper.bench, place, path);
  await context.audit(context.db, asker.caller, 'file.read', place.root, { path: real });
  return { chunks: await helper.bench.open(real) };
}

async function receive<Result>(
  context: WorkspaceContext,
  { upload, headers, ...asker }: Upload,
  name: string,
  path: string,
  work: (bench: BoxClient, path: string, content: Bytes) => Promise<Result>,
): Promise<Result> {
  const { db, places, boxes, settings, audit } = context;
  const place = await places.find(asker.caller.org_id, name);
  await requireWriter(context, asker.caller, place);
  await using helper = await openHelper(context, asker, [folderOf(place)]);
  const real = await pathWithin(helper.bench, place, path);
  await audit(db, asker.caller, 'file.write', place.root, { path: real });
  const stated = Number(headers['content-length'] ?? 0);
  return await work(
    helper.bench,
    real,
    bounded(upload, { stated, max: settings['max-upload'], requireCapacity: boxes.requireCapacity }),
  );
}

export function writeFile(context: WorkspaceContext, call: Upload, name: string, path: string): Promise<FileEntry> {
  return receive(context, call, name, path, (bench, real, content) => bench.write(real, content));
}

export function unpackInto(context: WorkspaceContext, call: Upload, name: string, path: string): Promise<void> {
  return receive(context, call, name, path, (bench, real, content) => bench.unpack(real, content));
}
