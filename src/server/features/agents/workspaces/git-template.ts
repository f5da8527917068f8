import { Readable } from 'node:stream';
import { ignore } from '../../../../api/errors.js';
import { MiB } from '../../../../api/limits.js';
import { guestReplies } from '../../../../protocol/guest.js';
import { theServer } from '../../../platform/calls.js';
import type { BoxRow } from '../../../platform/database/schema.js';
import { gather } from '../../../platform/util/growable-buffer.js';
import { BoxClient, type WorkContext } from '../../../sandbox/execs/box-client.js';
import { isWorkspaceBox } from './rows.js';

const TEMPLATE = '/etc/sandpen/git-template';
const SYSTEM_CONFIG = '/etc/gitconfig';
const TIMEOUT_MS = 10_000;

/**
 * Has the git of a workspace's box mark each repo that it makes. find-pins.bash leaves those unpinned, so that the agent
 * can remove them. If this fails, they are only pinned like any other.
 */
export async function installGitTemplate(context: WorkContext, box: BoxRow): Promise<void> {
  if (!(await isWorkspaceBox(context.db, box))) return;
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const client = new BoxClient(context, theServer(box), box, signal);
  async function write(path: string, ...chunks: Buffer[]): Promise<void> {
    using call = await client.guest.open('file.write', { path, user: 'root' }, signal);
    await call.send(Readable.from(chunks), guestReplies.entry);
  }

  const config = (await gather(client.read(SYSTEM_CONFIG, MiB)).catch(ignore('not_found'))) ?? Buffer.alloc(0);
  if (config.includes(TEMPLATE)) return;
  await client.guest.ask('file.mkdir', { path: `${TEMPLATE}/hooks`, user: 'root' }, guestReplies.done, signal);
  await write(`${TEMPLATE}/info/exclude`);
  await write(`${TEMPLATE}/config`, Buffer.from('[sandpen]\n\tmadeInBox = true\n'));
  await write(SYSTEM_CONFIG, Buffer.from(`[init]\n\ttemplateDir = ${TEMPLATE}\n`), config);
}
