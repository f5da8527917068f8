import { Box as BoxIcon, Plus } from 'lucide-react';
import { useState } from 'react';
import { Link, useLocation } from 'wouter';
import { BOX_STATES } from '../../../api/states.js';
import { allItems } from '../../../sdk/pages.js';
import { client, useCan, useLive, useSummary } from '../../data.js';
import { size, to, variablesOf } from '../../text.js';
import { Ask } from '../../ui/actions.js';
import { type Answers, Field, TextArea } from '../../ui/form.js';
import { LineForm } from '../../ui/line-form.js';
import { List, StateFilter, useStateFilter } from '../../ui/list.js';
import { useOnward } from '../../ui/onward.js';
import { Page } from '../../ui/page.js';
import { Empty } from '../../ui/states.js';
import { None, State, When } from '../../ui/values.js';
import { DeleteBox, nameOf, PauseOrWake } from './controls.js';
import { MountFields, mountsOf } from './mounts.js';

type Origin = { image?: string; environment?: string; volume?: string; network?: string };

/** What a box reaches before any host is typed. `ref` is the environment's NAME or NAME@VERSION. */
function Inherited({ environment: ref }: { environment: string }) {
  const [name = '', version] = ref.split('@');
  const enabled = useCan()('environments:read') && /^[a-z0-9][\w.-]{0,62}$/i.test(name);
  const load = () => allItems((page) => client.environments.list({ ...page, name }));
  const versions = useLive(['environments', name, 'all'], load, { enabled }).data;
  if (ref === '') return 'With none, the box reaches only the hosts of its repo and its secrets.';
  const found = versions?.find((each) => !version || `${each.version}` === version);
  if (!found) return 'Besides the hosts that its environment allows.';
  const hosts = [...found.allow, ...found.secrets.map((secret) => `the hosts of ${secret}`)];
  return hosts.length > 0 ? `From ${ref}, it also reaches ${hosts.join(', ')}.` : `${ref} allows no hosts of its own.`;
}

function BoxFields({ from }: { from?: Origin }) {
  const [environment, setEnvironment] = useState(from?.environment ?? '');
  const pace = { enabled: useCan()('environments:read') };
  const images = useLive(['image choices'], () => allItems((page) => client.images.list(page)), pace);
  const environments = useLive(['environment choices'], () => allItems((page) => client.environments.list(page)), pace);
  const namesOf = (items: { name: string }[] = []) => items.map(({ name }) => name);
  return (
    <>
      <Field label="Name" name="name" placeholder="Optional" />
      <div className="pair">
        <Field
          label="Image"
          name="image"
          placeholder="The server's default"
          defaultValue={from?.image}
          choices={namesOf(images.data)}
        />
        <Field
          label="Environment"
          name="environment"
          placeholder="None"
          value={environment}
          onChange={({ target }) => setEnvironment(target.value)}
          choices={namesOf(environments.data)}
        />
      </div>
      <Field
        label="Allowed hosts"
        name="allow"
        placeholder="api.example.com *.example.org"
        help={<Inherited environment={environment.trim()} />}
      />
      <MountFields initial={from} />
      <details>
        <summary>More settings</summary>
        <div className="form">
          <Field label="Repo" name="repo" placeholder="https://example.com/team/app.git#main" />
          <Field label="Secrets" name="secrets" placeholder="GITHUB_TOKEN" />
          <div className="pair">
            <Field label="Memory" name="memory" placeholder="Such as 2G" />
            <Field label="CPUs" name="cpus" type="number" min={0.01} step="any" />
            <Field label="Disk" name="disk" placeholder="Such as 10G" />
            <Field label="Pause when idle for" name="idle_timeout" placeholder="Such as 5m; 0 for never" />
          </div>
          <TextArea
            label="Variables"
            name="env"
            rows={2}
            placeholder="NAME=VALUE, one on each line, as in a .env file"
            spellCheck={false}
          />
        </div>
      </details>
    </>
  );
}

function labelOf({ image, environment, volume, network }: Origin = {}): string {
  if (image ?? environment) return `New box from ${image ?? environment}`;
  if (volume) return `New box with ${volume}`;
  return network ? `New box on ${network}` : 'New box';
}

export function NewBox({ from, compact = !!from }: { from?: Origin; compact?: boolean }) {
  const navigate = useOnward();
  async function create(answers: Answers): Promise<void> {
    const { text, exact, words, number } = answers;
    const box = await client.boxes.create({
      name: text('name'),
      image: text('image'),
      environment: text('environment'),
      repo: text('repo'),
      allow: words('allow'),
      secrets: words('secrets'),
      memory: text('memory'),
      cpus: number('cpus'),
      disk: text('disk'),
      idle_timeout: text('idle_timeout'),
      env: variablesOf(exact('env')),
      ...mountsOf(answers),
    });
    navigate(to`/boxes/${box.id}`);
  }
  return (
    <Ask
      label={labelOf(from)}
      icon={Plus}
      tone="primary"
      compact={compact}
      needs="boxes:write"
      title="New box"
      verb="Create"
      submit={create}
    >
      <BoxFields from={from} />
    </Ask>
  );
}

export function Boxes() {
  const state = useStateFilter(BOX_STATES);
  const summary = useSummary();
  const [, navigate] = useLocation();
  const find = async (ref: string) => navigate(to`/boxes/${(await client.boxes.get(ref.trim())).id}`);
  return (
    <Page
      title="Boxes"
      about="Isolated Linux machines. An idle one pauses, and a command wakes it."
      actions={<NewBox />}
    >
      <div className="toolbar">
        <StateFilter states={BOX_STATES} counts={summary.data?.boxes} />
        <LineForm name="find box" verb="Go" label="Name or id of a box" placeholder="Name or id" send={find} />
      </div>
      <List
        name={['boxes', state]}
        load={(page) => client.boxes.list({ ...page, state })}
        keyOf={({ id }) => id}
        columns={[
          { title: 'Name', kind: 'main', cell: (box) => <Link href={to`/boxes/${box.id}`}>{nameOf(box)}</Link> },
          { title: 'State', cell: (box) => <State state={box.state} /> },
          { title: 'From', kind: 'extra', cell: ({ environment, image }) => environment ?? image },
          { title: 'Memory', kind: 'extra', cell: ({ memory }) => (memory ? size(memory) : <None />) },
          { title: 'Last active', kind: 'extra', cell: ({ active_at }) => <When time={active_at} /> },
        ]}
        actions={(box) => (
          <>
            <PauseOrWake compact box={box} />
            <DeleteBox compact box={box} />
          </>
        )}
        empty={<Empty icon={BoxIcon} title="No boxes yet" command="sandpen box create --name dev" />}
      />
    </Page>
  );
}
