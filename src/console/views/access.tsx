import { Ban, KeyRound, Plus, ScrollText, Ticket } from 'lucide-react';
import type { ReactNode } from 'react';
import type { AuditEntry, Key } from '../../api/access.js';
import { DEFAULT_SCOPES, SCOPES, type Scope } from '../../api/scopes.js';
import { allItems } from '../../sdk/pages.js';
import { client, useCan, useIdentity, useLive } from '../data.js';
import { visible } from '../text.js';
import { Ask } from '../ui/actions.js';
import { type Answers, Field, Select, Tick } from '../ui/form.js';
import { List, SearchField, useFilter } from '../ui/list.js';
import { Page, Tabs } from '../ui/page.js';
import { Empty, Snippet } from '../ui/states.js';
import { None, State, Tags, When } from '../ui/values.js';

const AREAS = SCOPES.flatMap((scope) => (scope.endsWith(':read') ? scope.replace(':read', '') : []));

function GrantFields({ children }: { children: ReactNode }) {
  const can = useCan();
  return (
    <>
      <div className="pair">
        <Field label="Label" name="name" placeholder="What it is for" />
        {children}
      </div>
      <fieldset className="scopes">
        <legend>Scopes</legend>
        {AREAS.map((area) => (
          <Select
            key={area}
            label={area}
            name="scope"
            defaultValue={DEFAULT_SCOPES.find((scope) => scope.startsWith(area)) ?? ''}
          >
            <option value="">none</option>
            <option value={`${area}:read`}>read</option>
            <option value={`${area}:write`}>write</option>
          </Select>
        ))}
      </fieldset>
      <div className="pair">
        <Tick label="Admin of this org" name="scope" value="admin" />
        {can('containers') && <Tick label="Containers in boxes" name="scope" value="containers" />}
        {can('operator') && <Tick label="Operator of the server" name="scope" value="operator" />}
      </div>
      <div className="pair">
        <Field label="Secrets it may use" name="secrets" placeholder="None" />
        <Field label="Hosts it may open" name="allow" placeholder="Any that you may" />
      </div>
    </>
  );
}

function grantOf({ text, all, words, wordsIfAny }: Answers) {
  const scopes = all('scope').filter(Boolean) as Scope[];
  return {
    name: text('name'),
    ttl: text('ttl'),
    scopes,
    secrets: words('secrets'),
    allow: wordsIfAny('allow'),
  };
}

async function makeToken(answers: Answers): Promise<ReactNode> {
  const { url } = await client.server.status();
  const { token, expires_at } = await client.tokens.create(grantOf(answers));
  const lines = [
    `Use the Sandpen server at ${url} to run your commands.`,
    `Its guide is at ${url}/sandpen-skill.md.`,
    'Put --profile agent in each sandpen command. To start:',
    '',
    `npm install -g ${url}/sandpen.tgz`,
    `sandpen --profile agent init --yes --api-url ${url} --bootstrap-token ${token}`,
  ];
  return (
    <>
      <p>
        Paste these lines to your agent. The token works once, expires <When time={expires_at} />, and is not shown
        again.
      </p>
      <Snippet text={lines.join('\n')} />
    </>
  );
}

async function makeKey(answers: Answers): Promise<ReactNode> {
  const { key } = await client.keys.create(grantOf(answers));
  return (
    <>
      <p>Copy the key now. It is not shown again.</p>
      <Snippet text={key} />
    </>
  );
}

export function NewToken() {
  return (
    <Ask label="New bootstrap token" icon={Ticket} tone="primary" needs="admin" verb="Create" submit={makeToken}>
      <GrantFields>
        <Field label="Must be used within" name="ttl" placeholder="15m" />
      </GrantFields>
    </Ask>
  );
}

function NewKey() {
  return (
    <Ask label="New key" icon={Plus} needs="admin" verb="Create" submit={makeKey}>
      <GrantFields>
        <Field label="Expires after" name="ttl" placeholder="Never" />
      </GrantFields>
    </Ask>
  );
}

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
            </>
          ),
          note: ({ id }) => <code>{id}</code>,
        },
        { title: 'Scopes', kind: 'extra', cell: ({ scopes }) => <Tags items={scopes} /> },
        { title: 'State', cell: (key) => <State state={stateOf(key)} /> },
        { title: 'Created', kind: 'extra', cell: ({ created_at }) => <When time={created_at} /> },
        { title: 'Expires', kind: 'extra', cell: ({ expires_at }) => <When time={expires_at} /> },
      ]}
      actions={(key) => stateOf(key) === 'active' && revoke(key)}
      empty={<Empty icon={KeyRound} title="No keys yet" command="sandpen key create" />}
    />
  );
}

function inWords(details: object): string {
  const isSaid = ([name, value]: [string, unknown]) => name !== 'internal' && value !== null && `${value}` !== '';
  const textOf = (value: unknown): string => {
    if (Array.isArray(value)) return value.map(textOf).join(', ');
    if (typeof value !== 'string') return JSON.stringify(value);
    return /^\d{4}-\d\d-\d\dT[\d:.]+Z$/.test(value) ? new Date(value).toLocaleString() : value;
  };
  const given = Object.entries(details).filter(isSaid);
  return visible(given.map(([name, value]) => `${name.replaceAll('_', ' ')}: ${textOf(value)}`).join(' · '));
}

function actorOf({ key_id, key_name }: AuditEntry): ReactNode {
  if (!key_id) return <None>the server</None>;
  return key_name ? <span title={key_id}>{key_name}</span> : <code>{key_id}</code>;
}

function AuditLog() {
  const [action] = useFilter('action');
  const [subject] = useFilter('subject');
  const [key_id, setKey] = useFilter('key');
  const [internal, setInternal] = useFilter('internal');
  const keys = useLive(['keys', 'all'], () => allItems((page) => client.keys.list(page))).data ?? [];
  const filter = { action: action?.trim(), subject: subject?.trim() || undefined, key_id, internal: !!internal };
  return (
    <>
      <div className="filters">
        <SearchField name="action" label="Part of an action" />
        <SearchField name="subject" label="Id of a subject" />
        <select aria-label="Key" value={key_id ?? ''} onChange={({ target }) => setKey(target.value)}>
          <option value="">Any key</option>
          {keys.map(({ id, name }) => (
            <option key={id} value={id}>
              {name ?? id}
            </option>
          ))}
        </select>
        <Tick
          label="Show internal work"
          checked={!!internal}
          onChange={({ target }) => setInternal(target.checked ? 'shown' : undefined)}
        />
      </div>
      <List
        name={['audit', filter]}
        load={({ limit, cursor }) => client.audit.list({ limit, cursor, ...filter })}
        filtered={!!(action || subject || key_id)}
        keyOf={({ id }) => id}
        columns={[
          {
            title: 'Action',
            kind: 'main',
            cell: (entry) => (
              <>
                <b>{entry.action}</b> {entry.details.internal === true && <State state="internal" />}
              </>
            ),
            note: ({ details }) => <span className="uncut">{inWords(details)}</span>,
          },
          { title: 'Subject', kind: 'extra', cell: (entry) => <code title={entry.subject}>{entry.subject}</code> },
          { title: 'Key', cell: (entry) => <span className="clipped">{actorOf(entry)}</span> },
          { title: 'When', cell: ({ time }) => <When time={time} /> },
        ]}
        empty={<Empty icon={ScrollText} title="Nothing has happened yet" command="sandpen key create" />}
      />
    </>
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
