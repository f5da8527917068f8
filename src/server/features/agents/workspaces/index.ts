import type { Home } from '../../../../api/home.js';
import type { Caller } from '../../../platform/calls.js';
import type { BoxRow } from '../../../platform/database/schema.js';
import { repeat } from '../../../platform/util/async.js';
import { type Reach, requireGrants } from '../../../resources/auth/grants.js';
import type { Guest } from '../../../sandbox/boxes/guest-client.js';
import { inHelperBox } from '../../../sandbox/execs/box-client.js';
import { withBox } from './box.js';
import { type Requester, type WorkspaceContext, withOwnSecrets } from './context.js';
import { installGitTemplate } from './git-template.js';
import { pinFolders, restorePins } from './pins.js';
import { createPlaces, type Place, type Places } from './places.js';
import { askedOf, ownSecretsOf, readRow } from './rows.js';

const PIN_CHECK_MS = 500;

export interface Workspaces {
  context: WorkspaceContext;
  places: Places;
  run(): void;
  secretsOf(place: Place): Promise<string[]>;
  withBox<Result>(
    caller: Caller,
    place: Place,
    secrets: string[],
    work: (box: BoxRow, held: AbortSignal) => Promise<Result>,
  ): Promise<Result>;
  /** Refuses a key that may not open all the hosts that a workspace's box can. */
  requireReach(caller: Caller, reach: Reach): Promise<void>;
  /** Looks into a place's image, or the default one, without waking its box. */
  inImage<Result>(
    requester: Requester,
    place: Place | undefined,
    work: (guest: Guest) => Promise<Result>,
  ): Promise<Result>;
}

export function createWorkspaces(parts: Omit<WorkspaceContext, 'places'>, home: Home, defaultOrg: string): Workspaces {
  const context = { ...parts, places: createPlaces(parts, parts.boxes.driver.capabilities, home, defaultOrg) };
  parts.boxes.events.starting.on((box) => pinFolders(context, box));
  parts.boxes.events.started.on((box) =>
    installGitTemplate(context, box).catch((err) => parts.log.warn({ err, box: box.id }, 'git was not set up')),
  );
  return {
    context,
    places: context.places,
    run: () => repeat(context, 'checking the pins of git repos', PIN_CHECK_MS, () => restorePins(context)),
    secretsOf: async (place) => ownSecretsOf(await readRow(context.db, place)),
    withBox: (...args) => withBox(context, ...args),
    requireReach: (caller, reach) => requireGrants(context, withOwnSecrets(caller), reach),
    async inImage({ caller, signal }, place, work) {
      const { image, environment, env } = place ? askedOf(await readRow(context.db, place)) : {};
      const requester = { caller: withOwnSecrets(caller), signal };
      return inHelperBox(context, requester, { image, environment, env }, (client) => work(client.guest));
    },
  };
}
