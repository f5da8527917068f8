import { hash } from 'node:crypto';
import { homedir } from 'node:os';
import { basename, dirname } from 'node:path';
import { ignore, SandpenError } from '../../../api/errors.js';
import type { Box } from '../../../sdk/box.js';
import { type Identity, identify, isSameFolder } from '../../../sdk/changes/origin.js';
import { gitWith, linesOf, noAnswer } from '../../../sdk/git-run.js';
import type { Context } from '../../context.js';
import { type BoxFlags, boxSettingsOf, uploadInto } from '../../flags.js';
import { note } from '../../print.js';

/** By these labels a folder finds its box again. */
const FOLDER = 'sandpen.work.folder';
const PLACE = 'sandpen.work.place';
/** A digest of each setting that the box was made with. */
const SETTINGS = 'sandpen.work.settings';

const digestOf = (value: unknown, length: number): string => hash('sha256', JSON.stringify(value)).slice(0, length);

export function folderToWorkOn(given = '.'): Identity {
  const identity = identify(given);
  const { folder } = identity;
  if (given !== '.' || (folder !== dirname(folder) && folder !== homedir())) return identity;
  const hint = `Run it in a project's folder, or insist: --upload ${folder}`;
  throw new SandpenError('invalid_request', `This would copy all of ${folder} into a box.`, hint);
}

export function boxNameOf({ folder, host }: Identity): string {
  return `work-${basename(folder)
    .replace(/[^\w.-]+/g, '-')
    .slice(0, 30)}-${digestOf([host, folder], 6)}`;
}

export async function findBox({ client }: Context, here: Identity, name: string | undefined): Promise<Box | undefined> {
  const isOurs = ({ labels }: Box['info']) => {
    const [host, inode] = labels[PLACE]?.split(' ') ?? [];
    return (
      labels[FOLDER] === digestOf(here.folder, 16) &&
      isSameFolder(here, { folder: here.folder, host: host ?? '', inode: inode ?? '' })
    );
  };
  const named = await client.boxes.get(name ?? boxNameOf(here)).catch(ignore('not_found'));
  if (named && !isOurs(named.info))
    throw new SandpenError('already_exists', `The box ${named.name} is not this folder's.`, 'Give another --name.');
  if (named || name !== undefined) return named;
  // A laptop's name may have changed with its network. A fork has these labels too, but not such a name.
  const { items } = await client.boxes.list({ labels: { [FOLDER]: digestOf(here.folder, 16) } });
  const stem = boxNameOf(here).replace(/\w+$/, '');
  const found = items.find((info) => isOurs(info) && info.name?.replace(/[0-9a-f]{6}$/, '') === stem);
  return found && client.boxes.get(found.id);
}

/** The digests are short, so that they say nothing of a variable's value. */
function fixedSettingsOf(flags: BoxFlags): string[] {
  const { allow: _, hold_start: __, env, ...rest } = boxSettingsOf(flags);
  const variables = Object.entries(env ?? {}).map(([name, value]) => [`-e ${name}`, value]);
  const others = Object.entries({ ...rest, exclude: flags.exclude, include: flags.include });
  const named = others.map(([key, value]) => [`--${key.replace('secrets', 'secret').replaceAll('_', '-')}`, value]);
  return [...variables, ...named]
    .filter(([, value]) => value !== undefined)
    .map(([flag, value]) => `${flag}=${digestOf(value, 3)}`);
}

/** The agent's commits get the user's name, and its git reads line ends as the user's does. */
async function copyGitSettings(folder: string, box: Box): Promise<void> {
  const pattern = String.raw`^(user\.(name|email)|core\.autocrlf)$`;
  const found = await gitWith(['-C', folder])(['config', '--get-regexp', pattern]).catch(noAnswer);
  const words = linesOf(found).flatMap((line) => /^(\S+) (.*)$/.exec(line)?.slice(1) ?? []);
  // An image with no git has no use for them, so the exit code does not matter.
  const script = 'while [ "$1" ]; do git config --global "$1" "$2"; shift 2; done';
  if (words.length > 0) await box.exec(['sh', '-c', script, 'sh', ...words], { cwd: '/' });
}

/** Work that could not be brought back must not begin. The upload's warning has said why there is no base. */
async function requireBase(box: Box): Promise<void> {
  if (await box.changes.list().catch(ignore('not_found'))) return;
  const hint =
    'If the folder has too many files, leave some out with .gitignore or --exclude, or run it in a subfolder.';
  throw new SandpenError('wrong_state', 'No work was started, since its changes could not be brought back.', hint);
}

/** Gives a box that is empty its copy of the folder. */
export async function fillBox(box: Box, folder: string, flags: BoxFlags): Promise<void> {
  await uploadInto(box, flags);
  await Promise.all([requireBase(box), copyGitSettings(folder, box)]);
}

export async function createBox(
  { client }: Context,
  here: Identity,
  name: string | undefined,
  flags: BoxFlags,
): Promise<Box> {
  const settings = boxSettingsOf(flags);
  const labels = {
    [FOLDER]: digestOf(here.folder, 16),
    [PLACE]: `${here.host} ${here.inode}`,
    [SETTINGS]: fixedSettingsOf(flags).join(','),
  };
  const box = await client.boxes.create({ ...settings, labels, name: name ?? boxNameOf(here) });
  try {
    await fillBox(box, here.folder, flags);
  } catch (error) {
    await box.delete().catch(() => {});
    throw error;
  }
  for (const warning of box.info.warnings) note(`sandpen: warning: ${warning}`);
  return box;
}

/** A box that is found again takes more hosts. Any other flag must be as it was, since it would be ignored. */
export async function reuseBox(box: Box, flags: BoxFlags): Promise<void> {
  const before = box.info.labels[SETTINGS]?.split(',') ?? [];
  const changed = fixedSettingsOf(flags).filter((each) => !before.includes(each));
  if (changed.length > 0) {
    const names = changed.map((each) => each.replace(/=\w*$/, '')).join(', ');
    const hint = `Leave that out, or give another --name, or delete the box and its changes: sandpen box rm ${box.name}`;
    throw new SandpenError('wrong_state', `This folder's box was made with another ${names}.`, hint);
  }
  if (box.state === 'failed') await box.wake();
  if (flags.allow) await box.setNetwork({ allow: flags.allow, add: true });
}
