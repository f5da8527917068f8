import { Waypoints } from 'lucide-react';
import { Link } from 'wouter';
import { SESSION_STATES } from '../../api/states.js';
import { client } from '../client.js';
import { to } from '../text.js';
import { List, StateFilter, useStateFilter } from '../ui/list.js';
import { Page } from '../ui/page.js';
import { Empty } from '../ui/states.js';
import { State, When } from '../ui/values.js';
import { NewToken } from './grants.js';
import { useSummary } from './summary.js';

export function Sessions() {
  const state = useStateFilter(SESSION_STATES);
  const summary = useSummary();
  return (
    <Page title="Sessions" about="Each is an agent's durable hold on a box." actions={<NewToken />}>
      <StateFilter states={SESSION_STATES} counts={summary.data?.sessions} />
      <List
        name={['sessions', state]}
        load={(page) => client.sessions.list({ ...page, state })}
        keyOf={({ id }) => id}
        columns={[
          {
            title: 'Client',
            kind: 'main',
            cell: ({ id, client_id }) => <Link href={to`/sessions/${id}`}>{client_id}</Link>,
          },
          { title: 'State', cell: (session) => <State state={session.state} /> },
          {
            title: 'Commands',
            kind: 'extra',
            cell: ({ exec_count, max_execs }) => (max_execs ? `${exec_count} of ${max_execs}` : exec_count),
          },
          { title: 'Folder', kind: 'extra', cell: ({ cwd }) => <code>{cwd}</code> },
          { title: 'Started', cell: ({ created_at }) => <When time={created_at} /> },
        ]}
        empty={
          <Empty icon={Waypoints} title="No sessions yet" command="sandpen session connect --client-id my-agent">
            Give an agent a bootstrap token, or start one yourself.
          </Empty>
        }
      />
    </Page>
  );
}
