import { constants, link, lstat, mkdir, open, rm, writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { ignore, SandpenError } from '../../../../api/errors.js';
import { fsyncPath } from '../../../platform/util/files.js';

export const REPOS = 'data/repos';
export const CRONJOBS = 'cronjobs';

/** AGENTS.md comes last, as the mark that all are there. */
export const STARTER_FILES: Record<string, string> = {
  'SOUL.md': '# Soul\n\nWho you are: your role, your manner, and what you will not do.\n',
  'USER.md': '# User\n\nWho you work for, and how they like things done.\n',
  'TOOLS.md': '# Tools\n\nThe commands, services and hosts that you use here, and their quirks.\n',
  'MEMORY.md': '# Memory\n\nWhat is worth knowing in every session. Keep it short, and put the detail in `memory/`.\n',
  'TODO.md': '# To do\n\nOpen work, the most urgent first.\n',
  'CLAUDE.md': '@AGENTS.md\n',
  'AGENTS.md': `# This workspace

This folder is yours, and it outlasts each session. Your person edits it too.

- Start by reading \`SOUL.md\`, \`USER.md\`, \`TOOLS.md\`, \`MEMORY.md\` and \`TODO.md\`.
- Projects are in \`${REPOS}/\`. Each is a git repo of its own.
- Write what you learn in \`memory/\`, and keep \`MEMORY.md\` and \`TODO.md\` current. Never write down a secret.
- You are in a sandbox. A host that is refused stays so until your person allows it, so ask them.
- To do something on a schedule, put a file like this in \`${CRONJOBS}/\`:

  \`\`\`
  schedule: 0 9 * * 1-5
  type: claude
  dir: ${REPOS}/app

  Run the tests, and add what fails to TODO.md.
  \`\`\`
`,
};

/** Makes a folder, and returns whether it is new. */
async function made(path: string): Promise<boolean> {
  return (await mkdir(path).then(() => true, ignore('EEXIST'))) ?? false;
}

/** Leaves a file that exists as it is. A new one gets its name only once its text is on disk. It follows no link. */
export async function createWhole(path: string, text: string): Promise<void> {
  const draft = join(dirname(path), `.${basename(path)}.sandpen-draft`);
  await rm(draft, { force: true });
  await writeFile(draft, text, { flag: 'wx', flush: true });
  // Unlike a rename, a link replaces nothing.
  await link(draft, path).catch(ignore('EEXIST'));
  await rm(draft);
}

/** A box may have put a link or a pipe at `data`, so only a real folder is opened, and then named by its descriptor. */
async function makeReposFolder(root: string): Promise<void> {
  const data = join(root, dirname(REPOS));
  await made(data);
  const flags = constants.O_DIRECTORY | constants.O_NOFOLLOW;
  const folder = await open(data, flags).catch(ignore('ENOTDIR', 'ELOOP'));
  if (!folder) return;
  await made(`/proc/self/fd/${folder.fd}/${basename(REPOS)}`)
    .then(() => folder.sync())
    .finally(() => folder.close());
}

/**
 * Replaces nothing, and leaves a folder that has its AGENTS.md as it is. So it finishes a layout that a crash cut short.
 * Returns whether cronjobs/ is new.
 */
export async function createStarters(root: string): Promise<boolean> {
  if (!(await made(root)) && !(await lstat(root)).isDirectory())
    throw new SandpenError('already_exists', `${root} is there, and is not a folder.`, 'Choose another name.');
  if (await lstat(join(root, 'AGENTS.md')).catch(ignore('ENOENT'))) return false;
  await makeReposFolder(root);
  await made(join(root, 'memory'));
  const isNew = await made(join(root, CRONJOBS));
  for (const [name, text] of Object.entries(STARTER_FILES)) {
    await createWhole(join(root, name), text);
    await fsyncPath(root);
  }
  await fsyncPath(dirname(root));
  return isNew;
}
