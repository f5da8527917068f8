import { SandpenError } from '../../../../api/errors.js';
import { TERMINAL_TYPES, type TerminalType } from '../../../../api/terminal-terms.js';
import type { Readiness } from '../../../../api/terminals.js';
import { terminalReplies } from '../../../../protocol/terminals.js';
import type { Guest } from '../../../sandbox/boxes/guest-client.js';
import { PROGRAMS } from '../adapters/index.js';
import type { Requester } from '../workspaces/context.js';
import type { TerminalContext } from './context.js';

/** The name of the secret that the program is to use, if it needs one. `own` are the workspace's secrets. */
export async function findCredential(
  { vault }: Pick<TerminalContext, 'vault'>,
  org_id: string,
  type: TerminalType,
  own: string[],
): Promise<string | null> {
  const { credentials } = PROGRAMS[type];
  if (!credentials) return null;
  const names = credentials.map(({ name }) => name);
  const stored = (await vault.find(org_id, names)).sort((a, b) => names.indexOf(a.name) - names.indexOf(b.name));
  const chosen = stored.find(({ name }) => own.includes(name)) ?? stored.find(({ plain, hosts }) => !plain && hosts[0]);
  if (chosen) return chosen.name;

  const { name, host } = credentials.find((each) => each.name === stored[0]?.name) ?? credentials[0];
  const lack = stored[0]
    ? `${name} is stored ${stored[0].plain ? 'with --plain, so the agent could read it' : 'for no host'}`
    : `the vault has no ${names.join(' or ')}`;
  throw new SandpenError(
    'unsupported',
    `${type} needs a credential, and ${lack}.`,
    `Store it: sandpen vault set ${name} --host ${host}`,
  );
}

export async function imageHas(guest: Guest, type: TerminalType, signal: AbortSignal): Promise<boolean> {
  return (await guest.ask('terminal.find', { program: PROGRAMS[type].program }, terminalReplies.found, signal)).found;
}

export function missingProgram({ boxes }: Pick<TerminalContext, 'boxes'>, type: TerminalType): SandpenError {
  const { program, install } = PROGRAMS[type];
  if (!boxes.driver.capabilities.lendsPrograms) {
    const hint = `Give the workspace an image that has it (${install}): sandpen workspace set NAME --image IMAGE`;
    return new SandpenError('unsupported', `The box's image has no ${program}.`, hint);
  }
  const hint = `Install it on the server's machine (${install}), or give the workspace an image that has it: sandpen workspace set NAME --image IMAGE`;
  return new SandpenError('unsupported', `Neither the box's image nor the server's PATH has ${program}.`, hint);
}

/** Which types of terminal could start, in the named workspace or with the default image, and what the others lack. */
export async function readinessOf(context: TerminalContext, requester: Requester, name?: string): Promise<Readiness[]> {
  const { boxes, workspaces } = context;
  const { org_id } = requester.caller;
  const place = name === undefined ? undefined : await workspaces.places.find(org_id, name);
  const own = place ? await workspaces.secretsOf(place) : [];
  const inImage = await workspaces.inImage(requester, place, (guest) =>
    Promise.all(TERMINAL_TYPES.map((type) => imageHas(guest, type, requester.signal))),
  );
  async function describe(type: TerminalType, index: number): Promise<Readiness> {
    const found = inImage[index] || (await boxes.driver.host.canLend(PROGRAMS[type].program));
    const credential = await findCredential(context, org_id, type, own).catch((error: unknown) =>
      error instanceof SandpenError ? error : Promise.reject(error),
    );
    const lacks = [!found && missingProgram(context, type), credential].filter((each) => each instanceof SandpenError);
    return { type, ready: lacks.length === 0, lacks: lacks.map(({ message, hint }) => ({ message, hint })) };
  }
  return Promise.all(TERMINAL_TYPES.map(describe));
}
