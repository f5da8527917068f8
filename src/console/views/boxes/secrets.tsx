import { KeyRound } from 'lucide-react';
import { useState } from 'react';
import type { Box } from '../../../api/boxes.js';
import type { Secret } from '../../../api/vault.js';
import { client, useCan, useIdentity, useLive } from '../../data.js';
import { Ask, Remove } from '../../ui/actions.js';
import { type Answers, Select } from '../../ui/form.js';
import { Table } from '../../ui/list.js';
import { Card } from '../../ui/page.js';
import { toast } from '../../ui/toasts.js';
import { Tags } from '../../ui/values.js';
import { allSecrets, SecretFields, storeNew } from '../vault.js';
import { nameOf } from './controls.js';

/** No secret has this name. */
const NEW = 'a new one';

/** Empty for a key that may not read the vault. */
export function useVault(): Secret[] {
  const enabled = useCan()('vault:read');
  return useLive(['vault', 'all'], allSecrets, { enabled }).data ?? [];
}

function Choice({ names, mayStore, hosts }: { names: string[]; mayStore: boolean; hosts?: string }) {
  const [chosen, setChosen] = useState(mayStore ? NEW : names[0]);
  return (
    <>
      <Select label="Secret" name="secrets" value={chosen} onChange={({ target }) => setChosen(target.value)}>
        {mayStore && <option value={NEW}>Store a new one…</option>}
        {names.map((name) => (
          <option key={name}>{name}</option>
        ))}
      </Select>
      {/* It stays in the page, so that what was typed outlives a look at the other choices. */}
      <fieldset className="form bare" hidden={chosen !== NEW} disabled={chosen !== NEW}>
        <SecretFields hosts={hosts} />
      </fieldset>
    </>
  );
}

/** With `hosts`, it is a small button in that host's row. */
export function GiveSecret({ box, hosts }: { box: Box; hosts?: string }) {
  const mayStore = useCan()('vault:write');
  const granted = useIdentity().data?.secrets ?? [];
  const known = new Set([...useVault().map(({ name }) => name), ...granted]);
  const names = [...known].filter((name) => !box.secrets.includes(name));
  if (box.folders.length > 0 || (!mayStore && names.length === 0)) return null;

  async function give(answers: Answers): Promise<void> {
    const isNew = answers.exact('secrets') === NEW;
    const name = answers.exact(isNew ? 'name' : 'secrets').trim();
    if (isNew) await storeNew(answers);
    try {
      await (await client.boxes.get(box.id)).update({ secrets: [name] });
    } catch (error) {
      if (isNew) toast(`${name} is in the vault, but ${nameOf(box)} does not have it.`, true);
      throw error;
    }
    toast(`Commands and shells that start from now on have $${name}.`);
  }

  return (
    <Ask
      label={hosts ? `Add a secret for ${hosts}` : 'Add a secret'}
      compact={hosts !== undefined}
      icon={KeyRound}
      needs="boxes:write"
      title={`Give ${nameOf(box)} a secret`}
      verb="Add"
      submit={give}
    >
      <p>The box gets a variable of the secret's name, and may reach its hosts.</p>
      <Choice names={names} mayStore={mayStore} hosts={hosts} />
    </Ask>
  );
}

export function Secrets({ box }: { box: Box }) {
  const vault = useVault();
  const secretOf = (name: string) => vault.find((secret) => secret.name === name);

  function removal(name: string) {
    const remove = async () => (await client.boxes.get(box.id)).update({ remove_secrets: [name] });
    return (
      <Remove name={name} needs="boxes:write" run={remove}>
        {secretOf(name)?.plain
          ? 'Commands that run already keep its value.'
          : 'The box cannot use it from its next request on.'}{' '}
        It stays in the vault.
      </Remove>
    );
  }

  return (
    <Card flush={box.secrets.length > 0} title="Secrets" aside={<GiveSecret box={box} />}>
      {box.secrets.length === 0 ? (
        <p className="muted">None. A secret lets the box sign in to a host, without holding the credential.</p>
      ) : (
        <Table
          items={box.secrets}
          keyOf={(name) => name}
          columns={[
            {
              title: 'Name',
              kind: 'main',
              cell: (name) => <code>{name}</code>,
              note: (name) => secretOf(name)?.plain && 'The box can read its value',
            },
            { title: 'Sent to', cell: (name) => <Tags items={secretOf(name)?.hosts ?? []} /> },
          ]}
          actions={box.folders.length > 0 ? undefined : removal}
        />
      )}
    </Card>
  );
}
