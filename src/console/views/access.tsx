import { Ban, KeyRound, ScrollText } from 'lucide-react';
import type { Key } from '../../api/access.js';
import { client } from '../client.js';
import { useIdentity } from '../data.js';
import { visible } from '../text.js';
import { Ask } from '../ui/actions.js';
import { List } from '../ui/list.js';
import { Page, Tabs } from '../ui/page.js';
import { Empty } from '../ui/states.js';
import { None, State, Tags, When } from '../ui/values.js';
import { NewKey, NewToken } from './grants.js';

function stateOf({ revoked_at, expires_at }: Key): string {
  if (revoked_at) return 'revoked';
  return expires_at && Date.parse(expires_at) <= Date.now() ? 'expired' : 'active';
}

function Keys() {
  const own = useIdentity().data?.key_id;
  function revoke({ id, name }: Key) {
    const label = `Revoke ${name ?? id}`;
    return (
      <Ask
        compact
        label={label}
        verb="Revoke"
        icon={Ban}
        tone="danger"
        title={`${label}?`}
        submit={() => client.keys.revoke(id)}
      >
        <p>Its open streams, unspent tokens and sign-ins end at once. {id === own && 'That includes this sign-in.'}</p>
      </Ask>
    );
  }
  return (
    <List
      name={['keys']}
      load={({ limit, cursor }) => client.keys.list({ limit, cursor })}
      keyOf={({ id }) => id}
      columns={[
        {
          title: 'Key',
          kind: 'main',
          cell: ({ id, name }) => (
            <>
              <b>{name ?? 'No label'}</b> {id === own && <None>(yours)</None>}
              <small>
                <code>{id}</code>
              </small>
            </>
          ),
        },
        { title: 'Scopes', kind: 'extra', cell: ({ scopes }) => <Tags items={scopes} /> },
        { title: 'State', cell: (key) => <State state={stateOf(key)} /> },
        { title: 'Created', kind: 'extra', cell: ({ created_at }) => <When time={created_at} /> },
        { title: 'Expires', kind: 'extra', cell: ({ expires_at }) => <When time={expires_at} /> },
        { title: 'Actions', kind: 'actions', cell: (key) => stateOf(key) === 'active' && revoke(key) },
      ]}
      empty={<Empty icon={KeyRound} title="No keys yet" command="sandpen key create" />}
    />
  );
}

function inWords(details: object): string {
  const given = Object.entries(details).filter(([, value]) => value !== null);
  const textOf = (value: unknown) => (typeof value === 'string' ? value : JSON.stringify(value));
  return visible(given.map(([name, value]) => `${name}: ${textOf(value)}`).join(' · '));
}

function AuditLog() {
  return (
    <List
      name={['audit']}
      load={({ limit, cursor }) => client.audit.list({ limit, cursor })}
      keyOf={({ id }) => id}
      columns={[
        {
          title: 'Action',
          kind: 'main',
          cell: ({ action, details }) => (
            <>
              <b>{action}</b>
              <small title={inWords(details)}>{inWords(details)}</small>
            </>
          ),
        },
        { title: 'Subject', kind: 'extra', cell: ({ subject }) => <code>{subject}</code> },
        {
          title: 'Key',
          kind: 'extra',
          cell: ({ key_id }) => (key_id ? <code>{key_id}</code> : <None>the server</None>),
        },
        { title: 'When', cell: ({ time }) => <When time={time} /> },
      ]}
      empty={<Empty icon={ScrollText} title="Nothing has happened yet" command="sandpen key create" />}
    />
  );
}

export function Access({ tab }: { tab?: string }) {
  return (
    <Page
      title="Access"
      about="Who may use this org, and what they have done."
      actions={
        <>
          <NewKey />
          <NewToken />
        </>
      }
    >
      <Tabs tabs={{ Keys: '/access', 'Audit log': '/access/audit' }} />
      {tab === 'audit' ? <AuditLog /> : <Keys />}
    </Page>
  );
}
