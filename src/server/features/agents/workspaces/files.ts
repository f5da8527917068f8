import type { IncomingHttpHeaders } from 'node:http';
import type { FileEntry } from '../../../../api/files.js';
import type { Bytes } from '../../../platform/blobs/blobs.js';
import type { Download } from '../../../platform/calls.js';
import { inBackground } from '../../../platform/util/async.js';
import type { BoxClient } from '../../../sandbox/execs/box-client.js';
import { bounded } from '../../../sandbox/files/uploads.js';
import type { Requester, WorkspaceContext } from './context.js';
import { openHelper, pathWithin } from './helper.js';
import { folderOf } from './places.js';
import { requireWriter } from './rows.js';

type Upload = Requester & { upload: Bytes; headers: IncomingHttpHeaders };

export async function readFile(
  context: WorkspaceContext,
  requester: Requester,
  name: string,
  path: string,
): Promise<Download> {
  const place = await context.places.find(requester.caller.org_id, name);
  const helper = await openHelper(context, requester, [folderOf(place, true)]);
  // The bytes are sent after this has returned.
  const close = () => inBackground(context, 'closing a helper box', Promise.resolve(helper[Symbol.asyncDispose]()));
  if (requester.signal.aborted) close();
  requester.signal.addEventListener('abort', close, { once: true });

  const real = await pathWithin(helper.bench, place, path);
  await context.audit(context.db, requester.caller, 'file.read', place.root, { path: real });
  return { chunks: await helper.bench.open(real) };
}

async function receive<Result>(
  context: WorkspaceContext,
  { upload, headers, ...requester }: Upload,
  name: string,
  path: string,
  work: (client: BoxClient, path: string, content: Bytes) => Promise<Result>,
): Promise<Result> {
  const { db, places, boxes, settings, audit } = context;
  const place = await places.find(requester.caller.org_id, name);
  await requireWriter(context, requester.caller, place);
  await using helper = await openHelper(context, requester, [folderOf(place)]);
  const real = await pathWithin(helper.bench, place, path);
  await audit(db, requester.caller, 'file.write', place.root, { path: real });
  const stated = Number(headers['content-length'] ?? 0);
  return await work(
    helper.bench,
    real,
    bounded(upload, { stated, max: settings['max-upload'], requireCapacity: boxes.requireCapacity }),
  );
}

export function writeFile(context: WorkspaceContext, call: Upload, name: string, path: string): Promise<FileEntry> {
  return receive(context, call, name, path, (client, real, content) => client.write(real, content));
}

export function unpackInto(context: WorkspaceContext, call: Upload, name: string, path: string): Promise<void> {
  return receive(context, call, name, path, (client, real, content) => client.unpack(real, content));
}
