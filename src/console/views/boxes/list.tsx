import { Box } from 'lucide-react';
import { Link, useLocation } from 'wouter';
import { BOX_STATES } from '../../../api/states.js';
import { client } from '../../client.js';
import { size, to } from '../../text.js';
import { LineForm } from '../../ui/line-form.js';
import { List, StateFilter, useStateFilter } from '../../ui/list.js';
import { Page } from '../../ui/page.js';
import { Empty } from '../../ui/states.js';
import { None, State, When } from '../../ui/values.js';
import { useSummary } from '../summary.js';
import { DeleteBox, nameOf, PauseOrWake } from './controls.js';
import { NewBox } from './create.js';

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
          {
            title: 'Actions',
            kind: 'actions',
            cell: (box) => (
              <>
                <PauseOrWake compact box={box} />
                <DeleteBox compact box={box} />
              </>
            ),
          },
        ]}
        empty={<Empty icon={Box} title="No boxes yet" command="sandpen box create --name dev" />}
      />
    </Page>
  );
}
