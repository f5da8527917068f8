import { FolderPlus, Plus } from 'lucide-react';
import { useLocation } from 'wouter';
import { SandpenError } from '../../../api/errors.js';
import { TERMINAL_TYPES, type TerminalType } from '../../../api/terminal-terms.js';
import { client } from '../../client.js';
import { useLive } from '../../data.js';
import { to } from '../../text.js';
import { Ask } from '../../ui/actions.js';
import { type Answers, Field, Select, TextArea } from '../../ui/form.js';

const needs = 'terminals:write';

export const useWorkspaces = () =>
  useLive(['workspaces'], (options) => client.workspaces.list(options), { every: 10_000 });

export function NewTerminal({ workspace }: { workspace?: string }) {
  const [, navigate] = useLocation();
  const names = useWorkspaces().data?.items.map(({ name }) => name) ?? [];
  async function create({ text, exact }: Answers): Promise<void> {
    const type = exact('type') as TerminalType;
    const { id } = await client.terminals.create({
      type,
      dir: exact('dir').trim(),
      name: text('name'),
      task: text('task'),
    });
    navigate(to`/terminals/${id}`);
  }
  const look = workspace ? { label: `New terminal in ${workspace}`, compact: true } : { label: 'New terminal' };
  return (
    <Ask {...look} icon={Plus} tone="primary" needs={needs} title="New terminal" verb="Start" submit={create}>
      <div className="pair">
        <Select label="Program" name="type">
          {TERMINAL_TYPES.map((type) => (
            <option key={type}>{type}</option>
          ))}
        </Select>
        <Field label="Name" name="name" placeholder="Optional" />
      </div>
      <Field
        label="Folder"
        name="dir"
        required
        defaultValue={workspace ?? (names.length === 1 ? names[0] : undefined)}
        choices={names}
        help="A workspace's name, or a path within it, such as shop/data/repos/app."
      />
      <TextArea label="Task" name="task" placeholder="Optional" />
    </Ask>
  );
}

async function createWorkspace({ exact, words }: Answers): Promise<void> {
  const given = (name: string) => (words(name).length > 0 ? words(name) : undefined);
  const name = exact('name').trim();
  // The API would give the existing workspace these hosts and secrets in place of its own.
  if ((await client.workspaces.list()).items.some((workspace) => workspace.name === name))
    throw new SandpenError('already_exists', `There is a workspace ${name} already.`, 'Choose another name.');
  await client.workspaces.create({ name, allow: given('allow'), secrets: given('secrets') });
}

export function NewWorkspace() {
  return (
    <Ask
      label="New workspace"
      icon={FolderPlus}
      needs={needs}
      title="New workspace"
      verb="Create"
      submit={createWorkspace}
    >
      <Field label="Name" name="name" required />
      <Field label="Allowed hosts" name="allow" placeholder="Optional" />
      <Field label="Secrets" name="secrets" placeholder="Optional" />
    </Ask>
  );
}
