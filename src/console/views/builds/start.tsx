import { Hammer, Pencil } from 'lucide-react';
import { useState } from 'react';
import { transport, useCan } from '../../data.js';
import { createDrafts } from '../../drafts.js';
import { reportLeftOut } from '../../folders.js';
import { to, variablesOf } from '../../text.js';
import { Ask, useWork } from '../../ui/actions.js';
import { type Answers, Field, TextArea, Tick } from '../../ui/form.js';
import { useOnward } from '../../ui/onward.js';
import { requireMayFollow } from '../boxes/controls.js';
import { dockerfileIn, sendContext } from './context.js';

const needs = 'environments:write';
const BLANK = 'FROM host\n';
const FIELDS = ['name', 'dockerfile', 'target', 'build_args', 'allow', 'secrets', 'timeout', 'memory'] as const;
type Typed = Record<(typeof FIELDS)[number], string>;

/** The settings that a failed build's hint may name. */
export const SETTING_LABELS: Record<string, string> = { timeout: 'Time limit', memory: 'Memory', secrets: 'Secrets' };

/** The server does not give a build's Dockerfile back, so the tab keeps what was typed, for a second try. */
const typedFor = createDrafts<Typed>('build', sessionStorage);

/** A folder brings its Dockerfile, unless one has been typed. */
function SourceFields({ initial = BLANK }: { initial?: string }) {
  const [typed, setTyped] = useState(initial);
  const [found, setFound] = useState<string>();
  const [, perform] = useWork();
  return (
    <>
      <Field
        label="Folder"
        name="folder"
        type="file"
        {...{ webkitdirectory: '' }}
        onChange={({ target }) => perform(async () => setFound(await dockerfileIn([...(target.files ?? [])])))}
        help="For a COPY or an ADD. What .dockerignore names, .git and credential files stay on your machine."
      />
      <TextArea
        label="Dockerfile"
        name="dockerfile"
        required
        rows={9}
        className="mono"
        wrap="off"
        spellCheck={false}
        value={typed === BLANK ? (found ?? typed) : typed}
        onChange={({ target }) => {
          setTyped(target.value);
          setFound(undefined);
        }}
      />
      <Field label="Files to copy" name="context" type="file" multiple help="Without a folder, or besides it." />
    </>
  );
}

/** With `after`, it starts from what was typed for that build, if this tab started it. */
export function NewBuild({ after }: { after?: string }) {
  const onward = useOnward();
  const earlier = after ? typedFor.get(after) : undefined;
  if (!useCan()('boxes:write') || (after && !earlier)) return null;

  async function start({ exact, text, words, wordsIfAny, all, files }: Answers): Promise<void> {
    const name = exact('name').trim();
    const recipe = {
      dockerfile: exact('dockerfile'),
      target: text('target'),
      build_args: variablesOf(exact('build_args')),
    };
    await requireMayFollow(name);
    const { context, leftOut } = await sendContext(recipe, { folder: files('folder'), files: files('context') });
    const body = {
      ...recipe,
      name,
      context,
      allow: wordsIfAny('allow'),
      secrets: words('secrets'),
      timeout: text('timeout'),
      memory: text('memory'),
      no_cache: all('no_cache').length > 0,
    };
    const { id } = await transport.call('POST /v1/builds', { body });
    reportLeftOut(leftOut);
    const typed = Object.fromEntries(FIELDS.map((field) => [field, exact(field)])) as Typed;
    // The build has started, even if the browser cannot store what was typed.
    await typedFor.set(id, typed).catch(() => {});
    onward(to`/builds/${id}`);
  }

  const look = after ? { label: 'Edit and build again', icon: Pencil } : { label: 'New build', icon: Hammer };
  return (
    <Ask {...look} tone="primary" needs={needs} title="New build" verb="Build" submit={start}>
      <Field
        label="Environment"
        name="name"
        required
        defaultValue={earlier?.name}
        help="The build becomes its next version."
      />
      <SourceFields initial={earlier?.dockerfile} />
      <details>
        <summary>More settings</summary>
        <div className="form">
          <Field
            label="Allowed hosts"
            name="allow"
            placeholder="The package managers' hosts"
            defaultValue={earlier?.allow}
          />
          <div className="pair">
            <Field label="Secrets" name="secrets" placeholder="None" defaultValue={earlier?.secrets} />
            <Field label="Stage" name="target" placeholder="The last" defaultValue={earlier?.target} />
            <Field label="Time limit" name="timeout" placeholder="Such as 2h" defaultValue={earlier?.timeout} />
            <Field label="Memory" name="memory" placeholder="Such as 4G" defaultValue={earlier?.memory} />
          </div>
          <TextArea
            label="Build arguments"
            name="build_args"
            rows={2}
            placeholder="NAME=VALUE, one on each line"
            spellCheck={false}
            defaultValue={earlier?.build_args}
          />
          <Tick label="Run every step, and take none from the cache" name="no_cache" />
        </div>
      </details>
    </Ask>
  );
}
