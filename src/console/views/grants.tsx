import { Plus, Ticket } from 'lucide-react';
import type { ReactNode } from 'react';
import { DEFAULT_SCOPES, SCOPES, type Scope } from '../../api/scopes.js';
import { client } from '../client.js';
import { useCan } from '../data.js';
import { Ask } from '../ui/actions.js';
import { type Answers, Field, Select, Tick } from '../ui/form.js';
import { Snippet } from '../ui/snippet.js';
import { When } from '../ui/values.js';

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
        {can('operator') && <Tick label="Operator of the server" name="scope" value="operator" />}
      </div>
      <div className="pair">
        <Field label="Secrets it may use" name="secrets" placeholder="None" />
        <Field label="Hosts it may open" name="allow" placeholder="Any that you may" />
      </div>
    </>
  );
}

function grantOf({ text, all, words }: Answers) {
  const scopes = all('scope').filter(Boolean) as Scope[];
  const allow = words('allow');
  return {
    name: text('name'),
    ttl: text('ttl'),
    scopes,
    secrets: words('secrets'),
    allow: allow.length > 0 ? allow : undefined,
  };
}

async function makeToken(answers: Answers): Promise<ReactNode> {
  const { url } = await client.server.status();
  const { token, expires_at } = await client.tokens.create(grantOf(answers));
  const lines = [
    `Use the Sandpen server at ${url} to run your commands.`,
    `Its guide is at ${url}/sandpen-skill.md. To start:`,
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
    <Ask
      label="New bootstrap token"
      icon={Ticket}
      tone="primary"
      needs="admin"
      title="New bootstrap token"
      verb="Create"
      submit={makeToken}
    >
      <GrantFields>
        <Field label="Must be used within" name="ttl" placeholder="15m" />
      </GrantFields>
    </Ask>
  );
}

export function NewKey() {
  return (
    <Ask label="New key" icon={Plus} needs="admin" title="New key" verb="Create" submit={makeKey}>
      <GrantFields>
        <Field label="Expires after" name="ttl" placeholder="Never" />
      </GrantFields>
    </Ask>
  );
}
