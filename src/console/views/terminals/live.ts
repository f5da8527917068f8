import type { Page } from '../../../api/fields.js';
import { LIMITS } from '../../../api/limits.js';
import type { Terminal } from '../../../api/terminals.js';
import { client } from '../../client.js';
import { queries, useCan, useLive } from '../../data.js';

const KEY = ['terminals'];

/** Polling goes on in a hidden tab, since its title shows how many terminals wait for a person. */
export function useTerminals() {
  return useLive(KEY, ({ signal }) => client.terminals.list({ limit: LIMITS.pageSize, signal }), {
    enabled: useCan()('terminals:read'),
    inBackground: true,
  });
}

/** Removes a killed terminal's tile at once, so that it does not request a screen that is gone. */
export async function killTerminal(id: string): Promise<void> {
  await client.terminals.kill(id);
  queries.setQueryData<Page<Terminal>>(
    KEY,
    (page) => page && { ...page, items: page.items.filter((each) => each.id !== id) },
  );
}

export function useWaiting(): Terminal[] {
  return useTerminals().data?.items.filter(({ status }) => status === 'waiting') ?? [];
}

export function countsOf(terminals: Terminal[]): Record<string, number> {
  const counts: Record<string, number> = {};
  for (const { status } of terminals) counts[status] = (counts[status] ?? 0) + 1;
  return counts;
}
