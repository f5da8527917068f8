import type { GuestOp } from '../protocol/guest.js';
import { PROTOCOL_VERSION } from '../protocol/version.js';
import type { Identity } from './claim.js';
import { ClaimedFiles } from './claimed-files.js';
import { commandHandlers } from './commands.js';
import { boxDefaults, prepareFolder, setDefaults, userOf } from './defaults.js';
import { sweepDrafts } from './drafts.js';
import type { Egress } from './egress.js';
import { fileHandlers } from './files.js';
import type { Handlers } from './handler.js';
import { makeParentsSearchable, prepareImage } from './image.js';
import { portHandlers } from './ports.js';
import { freezeOthers, thawOthers } from './processes.js';
import { rehearse } from './rehearsal.js';
import { makeRunFolders } from './run-folders.js';
import { Service } from './service.js';
import { terminalHandlers } from './terminals/index.js';
import { Usage } from './usage.js';
import { watchHandlers } from './watchers.js';

const tree = async () => (await import('./tree.js')).treeHandlers;

export function createHandlers(identity: Identity, egress: Egress): Handlers<GuestOp> {
  const usage = new Usage();
  const claimedFiles = new ClaimedFiles();
  const service = new Service(() => identity.variables, egress);
  return {
    ...commandHandlers(() => identity.variables, service),
    ...fileHandlers,
    ...terminalHandlers(() => identity.variables),
    ...portHandlers(egress),
    ...watchHandlers(),
    'user.find': async ({ user }) => ({ home: userOf(user).home }),
    'defaults.set': async (defaults) => setDefaults(defaults),
    'build.copy': async (spec) => (await import('./build/copy.js')).copy(spec),
    'tree.list': async (...args) => (await tree())['tree.list'](...args),
    'tree.hash': async (...args) => (await tree())['tree.hash'](...args),
    'tree.read': async (...args) => (await tree())['tree.read'](...args),
    'tree.write': async (...args) => (await tree())['tree.write'](...args),
    'tree.flush': async (...args) => (await tree())['tree.flush'](...args),
    'tree.git': async (...args) => (await tree())['tree.git'](...args),
    hello: async () => ({ version: PROTOCOL_VERSION }),
    async warm({ foreign_image }) {
      if (foreign_image && !identity.claimed) prepareImage();
      makeRunFolders();
      sweepDrafts();
      if (!identity.claimed) await rehearse();
    },
    async claim(claim) {
      if (!identity.claimed) {
        if (claim.foreign_image) prepareImage(boxDefaults());
        await prepareFolder();
        for (const folder of claim.folders ?? []) makeParentsSearchable(folder);
        sweepDrafts();
      }
      makeRunFolders();
      await claimedFiles.apply(claim, !identity.claimed);
      egress.apply(claim.egress);
      identity.apply(claim);
      service.release();
      if (claim.identity.box_id) usage.start();
    },
    usage: async () => ({ samples: usage.read() }),
    freeze: freezeOthers,
    thaw: async () => thawOthers(),
  };
}
