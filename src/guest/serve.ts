import { messageOf, SandpenError } from '../api/errors.js';
import type { Channel } from '../protocol/channel.js';
import { explainFileError } from '../protocol/file-errors.js';
import type { ExecSpec, GuestOp, GuestRequests } from '../protocol/guest.js';
import { PROTOCOL_VERSION } from '../protocol/version.js';
import type { Identity } from './claim.js';
import { Command } from './command.js';
import { commandHandlers } from './commands.js';
import { sweepDrafts } from './drafts.js';
import type { Egress } from './egress.js';
import { fileHandlers } from './files.js';
import type { Handlers } from './handler.js';
import { makeParentsSearchable, prepareImage } from './image.js';
import { portHandlers } from './ports.js';
import { signal } from './processes.js';
import { DiskQuota } from './ring.js';
import { terminalHandlers } from './terminals/index.js';
import { writeTrust } from './trust.js';
import { Usage } from './usage.js';
import { findUser } from './users.js';
import { watchHandlers } from './watchers.js';

type Request<Op extends GuestOp> = GuestRequests[Op] & { op: Op; secret: unknown };

/** To kill(2), every process but the caller and PID 1. */
const EVERYONE_ELSE = -1;
const BEFORE_CLAIM: GuestOp[] = ['hello', 'warm', 'claim'];
const WARM_UP: ExecSpec = { command: ['echo'], cwd: '/', env: {}, user: 'user', stdin: false, hold: false };

/** Returns the function that serves one connection. */
export function createService(identity: Identity, egress: Egress): (channel: Channel) => Promise<void> {
  const usage = new Usage();
  const handlers: Handlers<GuestOp> = {
    ...commandHandlers(() => identity.variables),
    ...fileHandlers,
    ...terminalHandlers(() => identity.variables),
    ...portHandlers,
    ...watchHandlers(),
    'user.find': async ({ user }) => ({ home: findUser(user).home }),
    hello: async () => ({ version: PROTOCOL_VERSION }),
    async warm() {
      await Promise.all([new Command('warm', WARM_UP, {}, new DiskQuota(0)).exit, import('../protocol/unpack.js')]);
    },
    async claim(claim) {
      if (!identity.claimed) {
        if (claim.foreign_image) prepareImage();
        for (const folder of claim.folders ?? []) makeParentsSearchable(folder);
        sweepDrafts();
      }
      if (claim.egress.certificates) await writeTrust(claim.egress.certificates);
      await egress.apply(claim.egress);
      identity.apply(claim);
      usage.start();
    },
    usage: async () => ({ samples: usage.read() }),
    freeze: async () => signal(EVERYONE_ELSE, 'SIGSTOP'),
    thaw: async () => signal(EVERYONE_ELSE, 'SIGCONT'),
  };

  async function answer<Op extends GuestOp>(request: Request<Op>, channel: Channel): Promise<void> {
    if (!identity.accepts(String(request.secret)) || !(identity.claimed || BEFORE_CLAIM.includes(request.op))) return;
    if (!Object.hasOwn(handlers, request.op)) {
      const message = `This box started before the server was upgraded, and cannot do ${request.op}.`;
      throw new SandpenError('wrong_state', message, 'Restart it: sandpen box stop BOX && sandpen box wake BOX');
    }
    channel.send((await handlers[request.op](request, channel)) ?? {});
  }

  return async (channel) => {
    try {
      const frame = await channel.next();
      if (frame.kind === 'message' && frame.message) await answer(frame.message as Request<GuestOp>, channel);
    } catch (cause) {
      const explained = explainFileError(cause, 'in the box');
      const { code, message, hint } =
        explained instanceof SandpenError ? explained : new SandpenError('file_error', messageOf(cause));
      channel.send({ error: { code, message, hint } });
    } finally {
      channel.end();
    }
  };
}
