import { Moon } from 'lucide-react';
import type { ReactNode } from 'react';
import type { Box } from '../../../api/boxes.js';
import { client } from '../../client.js';
import { useLive } from '../../data.js';
import { to } from '../../text.js';
import { Card, Page, Tabs } from '../../ui/page.js';
import { Empty, Loaded, Problem, Warning } from '../../ui/states.js';
import { State } from '../../ui/values.js';
import { Commands } from './commands.js';
import { Controls, nameOf, PauseOrWake } from './controls.js';
import { Details } from './details.js';
import { Files } from './files.js';
import { Network } from './network.js';
import { Ports } from './ports.js';
import { Shell } from './shell.js';

function Asleep({ box }: { box: Box }) {
  return (
    <Card>
      <Empty icon={Moon} title={`This box is ${box.state}`} action={<PauseOrWake box={box} />}>
        This tab needs a box that runs.
      </Empty>
    </Card>
  );
}

/** Shown in place of a tab whose requests would wake the box. */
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
