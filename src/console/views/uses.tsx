import { useQuery } from '@tanstack/react-query';
import { allItems } from '../../sdk/pages.js';
import { client, useCan } from '../data.js';
import { Loaded } from '../ui/states.js';
import { Tags } from '../ui/values.js';

// What a deletion or a replacement would affect, to be shown before the person agrees to it.

const SHOWN = 30;

function Uses({ of, load }: { of: string[]; load(): Promise<string[]> }) {
  function show(uses: string[]) {
    if (uses.length === 0) return null;
    const more = uses.length > SHOWN ? [`and ${uses.length - SHOWN} more`] : [];
    return (
      <p>
        In use by <Tags items={[...uses.slice(0, SHOWN), ...more]} />
      </p>
    );
  }
  // Once for each dialog. Another load after the deletion would find its subject gone.
  const query = useQuery({ queryKey: ['uses', ...of], queryFn: load, staleTime: 'static', gcTime: 0 });
  return <Loaded query={query}>{show}</Loaded>;
}

export function SecretUses({ name }: { name: string }) {
  const load = async () => (await client.vault.uses(name)).items.map((use) => `${use.kind} ${use.name}`);
  return <Uses of={['secret', name]} load={load} />;
}

/** Workspaces and skills look their image or environment up anew for each box. `name` may end in `@VERSION`. */
export function OriginUses({ kind, name }: { kind: 'image' | 'environment'; name: string }) {
  const can = useCan();
  const isIt = (ref: string | null | undefined) => ref === name || ref?.startsWith(`${name}@`);
  async function load(): Promise<string[]> {
    const [workspaces, skills, boxes] = await Promise.all([
      can('terminals:read') ? client.workspaces.list() : undefined,
      can('skills:read') && kind === 'image' ? allItems((page) => client.skills.list(page)) : [],
      can('boxes:read') ? allItems((page) => client.boxes.list(page)) : [],
    ]);
    return [
      ...(workspaces?.items ?? []).filter((each) => isIt(each[kind])).map((each) => `workspace ${each.name}`),
      ...skills.filter(({ image }) => isIt(image)).map(({ slug }) => `skill ${slug}`),
      ...boxes.filter((each) => isIt(each[kind])).map((each) => `box ${each.name ?? each.id}`),
    ];
  }
  return <Uses of={[kind, name]} load={load} />;
}
