import { LockKeyhole, Moon, RotateCcw, X } from 'lucide-react';
import { type ReactNode, useState } from 'react';
import type { Box } from '../../../api/boxes.js';
import { ignore } from '../../../api/errors.js';
import type { TerminalSize } from '../../../api/execs.js';
import type { Sample } from '../../../api/usage.js';
import { client, useCan, useLive } from '../../data.js';
import { Screen } from '../../screen/index.js';
import { counted, size, span, to } from '../../text.js';
import { Ask, Button } from '../../ui/actions.js';
import { Card, Page, Tabs } from '../../ui/page.js';
import { Plot } from '../../ui/plot.js';
import { Empty, Loaded, Problem, Snippet, Warning } from '../../ui/states.js';
import { Facts, Meter, State, Tags, When } from '../../ui/values.js';
import { Commands } from './commands.js';
import { Controls, nameOf, PauseOrWake } from './controls.js';
import { Files } from './files.js';
import { Network } from './network.js';
import { Ports } from './ports.js';

const FATES = { pause: 'paused', stop: 'stopped', delete: 'deleted' };

function Plots({ samples }: { samples: Sample[] }) {
  const newest = samples.at(-1);
  if (!newest) return null;
  const series = (field: 'cpu_used' | 'memory_used') =>
    samples.map((sample) => ({ time: Date.parse(sample.time), value: sample[field] }));
  return (
    <div className="halves">
      <Plot
        label="CPU"
        points={series('cpu_used')}
        limit={newest.cpu_count}
        of={counted(newest.cpu_count, 'CPU')}
        format={(cpus) => `${Math.round((100 * cpus) / newest.cpu_count)}%`}
      />
      <Plot
        label="Memory"
        points={series('memory_used')}
        limit={newest.memory_total}
        of={size(newest.memory_total)}
        format={size}
      />
    </div>
  );
}

function Details({ box }: { box: Box }) {
  const running = box.state === 'running';
  const metrics = useLive(['metrics', box.id], (options) => client.boxes.at(box.id).metrics(options), {
    enabled: running,
  });
  const newest = running ? metrics.data?.items.at(-1) : undefined;
  const labels = Object.entries(box.labels).map(([name, value]) => `${name}=${value}`);
  return (
    <>
      {running && <Loaded query={metrics}>{({ items }) => <Plots samples={items} />}</Loaded>}
      <div className="halves">
        <Card title="Details">
          <Facts
            facts={{
              Id: <code>{box.id}</code>,
              Image: box.image,
              Environment: box.environment,
              Limits:
                [
                  box.cpus && counted(box.cpus, 'CPU'),
                  box.memory && `${size(box.memory)} memory`,
                  box.disk && `${size(box.disk)} disk`,
                ]
                  .filter(Boolean)
                  .join(', ') || 'none',
              Labels: labels.length > 0 && <Tags items={labels} />,
              Deadline: box.deadline && (
                <>
                  {FATES[box.deadline.action]} <When time={box.deadline.at} />
                </>
              ),
              Pauses: box.idle_timeout ? `after ${span(box.idle_timeout)} idle` : 'not for being idle',
              Stops: box.stop_after ? `after ${span(box.stop_after)} paused` : 'never',
              Deleted: box.throwaway ? 'when its client leaves' : box.delete_at && <When time={box.delete_at} />,
              Created: <When time={box.created_at} />,
            }}
          />
          {newest && (
            <Meter
              label={box.disk ? 'Disk' : 'Disk, shared with the host'}
              used={newest.disk_used}
              total={newest.disk_total}
            >
              {size(newest.disk_used)} of {size(newest.disk_total)}
            </Meter>
          )}
        </Card>
        <Card title="Access">
          <Facts
            facts={{
              Hosts: <Tags items={box.allow} none="none" />,
              Denied: box.deny.length > 0 && <Tags items={box.deny} />,
              Ports: box.public_ports && 'need no ticket, where the server allows that',
              Secrets: <Tags items={box.secrets} none="none" />,
              Variables: <Tags items={box.env_names} none="none" />,
            }}
          />
          <Snippet text={`sandpen box exec ${nameOf(box)} -it -- bash`} />
        </Card>
      </div>
    </>
  );
}

const SHELL = ['sh', '-c', 'command -v bash >/dev/null && exec bash -l; exec sh -l'];
/** A shell keeps its box awake, so one that is left at its prompt ends after half an hour. */
const VARIABLES = { TERM: 'xterm-256color', TMOUT: '1800' };

/** The tab saves its shell's id, so the shell survives a reload or a change of view. */
function Shell({ id }: { id: string }) {
  const [opened, setOpened] = useState(0);
  const [ended, setEnded] = useState(false);
  const can = useCan();
  const box = client.boxes.at(id);
  const remembered = `sandpen.shell.${id}`;

  function known() {
    const exec = sessionStorage.getItem(remembered);
    return exec ? box.command(exec) : undefined;
  }

  async function open(tty: TerminalSize) {
    const earlier = known();
    if (earlier && (await earlier.get().catch(ignore('not_found')))?.state === 'running')
      return { command: earlier, replay: true };
    const command = await box.spawn(SHELL, { tty, stdin: true, env: VARIABLES });
    sessionStorage.setItem(remembered, command.id);
    return { command, replay: false };
  }

  function again(): void {
    setEnded(false);
    setOpened(opened + 1);
  }

  if (!can('boxes:write'))
    return (
      <Card>
        <Empty icon={LockKeyhole} title="A shell needs the scope boxes:write" />
      </Card>
    );
  const control = ended ? (
    <Button label="New shell" icon={RotateCcw} onClick={again} />
  ) : (
    <Ask label="End shell" icon={X} title="End this shell?" submit={async () => known()?.kill()}>
      <p>All that it started ends too.</p>
    </Ask>
  );
  return (
    <Card flush title={ended ? 'The shell has ended' : 'Shell'} aside={control}>
      <Screen key={opened} open={open} onEnd={() => setEnded(true)} />
    </Card>
  );
}

/** Shown in place of a tab whose requests would wake the box. */
function Asleep({ box }: { box: Box }) {
  return (
    <Card>
      <Empty icon={Moon} title={`This box is ${box.state}`} action={<PauseOrWake box={box} />}>
        This tab needs a box that runs.
      </Empty>
    </Card>
  );
}

function Tab({ box, tab, item }: { box: Box; tab?: string; item?: string }) {
  const whenAwake = (view: ReactNode) => (box.state === 'running' ? view : <Asleep box={box} />);
  switch (tab) {
    case 'terminal':
      return whenAwake(<Shell id={box.id} />);
    case 'files':
      return whenAwake(<Files id={box.id} />);
    case 'ports':
      return whenAwake(<Ports id={box.id} chosen={item} />);
    case 'commands':
      return <Commands id={box.id} chosen={item} />;
    case 'network':
      return <Network box={box} />;
    default:
      return <Details box={box} />;
  }
}

export function BoxView({ id, tab, item }: { id: string; tab?: string; item?: string }) {
  const query = useLive(['box', id], async (options) => (await client.boxes.get(id, options)).info);
  const known = query.error ? undefined : query.data;
  const home = to`/boxes/${id}`;
  const tabs = ['Terminal', 'Files', 'Commands', 'Ports', 'Network'].map((title) => [
    title,
    `${home}/${title.toLowerCase()}`,
  ]);
  return (
    <Page
      title={query.data ? nameOf(query.data) : id}
      parent={{ title: 'Boxes', href: '/boxes' }}
      badge={known && <State state={known.state} />}
      actions={known && <Controls box={known} />}
    >
      <Loaded query={query}>
        {(box) => (
          <>
            {box.error && <Problem error={box.error} />}
            {box.warnings.map((warning) => (
              <Warning key={warning}>{warning}</Warning>
            ))}
            <Tabs tabs={{ Overview: home, ...Object.fromEntries(tabs) }} />
            <Tab box={box} tab={tab} item={item} />
          </>
        )}
      </Loaded>
    </Page>
  );
}
