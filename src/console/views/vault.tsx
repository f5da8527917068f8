import { LockKeyhole, Pencil, Plus } from 'lucide-react';
import { SandpenError } from '../../api/errors.js';
import type { Secret } from '../../api/vault.js';
import { allItems } from '../../sdk/pages.js';
import { client } from '../data.js';
import { Ask, Delete } from '../ui/actions.js';
import { type Answers, Field, TextArea, Tick } from '../ui/form.js';
import { List } from '../ui/list.js';
import { Page } from '../ui/page.js';
import { Empty } from '../ui/states.js';
import { State, Tags, When } from '../ui/values.js';
import { SecretUses } from './uses.js';

async function store({ exact, words, all }: Answers): Promise<void> {
  const value = exact('value').replace(/\n$/, '');
  await client.vault.set(exact('name').trim(), { value, hosts: words('hosts'), plain: all('plain').length > 0 });
}

export const allSecrets = (): Promise<Secret[]> => allItems((page) => client.vault.list(page));

export async function isStored(name: string): Promise<boolean> {
  return (await allSecrets()).some((secret) => secret.name === name);
}

/** A value that is overwritten cannot be got back, and live boxes would use the new one at once. */
export async function storeNew(answers: Answers): Promise<void> {
  const name = answers.exact('name').trim();
  if (await isStored(name))
    throw new SandpenError(
      'already_exists',
      `There is a secret ${name} already.`,
      'Choose another name, or replace it in the Vault.',
    );
  await store(answers);
}

export function SecretFields({ secret, hosts }: { secret?: Secret; hosts?: string }) {
  return (
    <>
      <Field
        label="Name"
        name="name"
        required
        placeholder="GITHUB_TOKEN"
        defaultValue={secret?.name}
        readOnly={!!secret}
      />
      <TextArea
        label="Value"
        name="value"
        required
        rows={2}
        className="masked"
        spellCheck={false}
        help="Nobody can read it back."
      />
      <Field
        label="Hosts"
        name="hosts"
        placeholder="api.example.com"
        defaultValue={secret?.hosts.join(' ') ?? hosts}
        help="The only hosts that may receive it."
      />
      <Tick
        label="Give boxes the value itself, in place of a placeholder"
        name="plain"
        defaultChecked={secret?.plain}
      />
    </>
  );
}

function SecretActions({ secret }: { secret: Secret }) {
  const { name } = secret;
  return (
    <>
      <Ask compact label={`Replace ${name}`} icon={Pencil} needs="vault:write" verb="Store" submit={store}>
        <SecretFields secret={secret} />
        <SecretUses name={name} />
      </Ask>
      <Delete
        compact
        name={name}
        needs="vault:write"
        run={() => client.vault.remove(name)}
        more={<SecretUses name={name} />}
      >
        Its value is gone for good, and live boxes lose it at once.
      </Delete>
    </>
  );
}

export function Vault() {
  const add = (
    <Ask label="New secret" icon={Plus} tone="primary" needs="vault:write" verb="Store" submit={storeNew}>
      <SecretFields />
    </Ask>
  );
  return (
    <Page title="Vault" about="Credentials that a box can use, and never read." actions={add}>
      <List
        name={['vault']}
        load={({ limit, cursor }) => client.vault.list({ limit, cursor })}
        keyOf={({ name }) => name}
        columns={[
          { title: 'Name', kind: 'main', cell: ({ name }) => <b>{name}</b> },
          { title: 'Hosts', kind: 'extra', cell: ({ hosts }) => <Tags items={hosts} /> },
          {
            title: 'Boxes get',
            cell: ({ plain }) => (plain ? <State state="waiting">the value</State> : 'a placeholder'),
          },
          { title: 'Changed', kind: 'extra', cell: ({ updated_at }) => <When time={updated_at} /> },
        ]}
        actions={(secret) => <SecretActions secret={secret} />}
        empty={
          <Empty
            icon={LockKeyhole}
            title="No secrets yet"
            command="sandpen vault set API_KEY --host api.example.com < key.txt"
          />
        }
      />
    </Page>
  );
}
