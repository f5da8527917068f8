import type { EgressEntry } from '../../../api/network.js';
import { shellQuote } from '../../../api/shell-words.js';
import type { Box } from '../../../sdk/box.js';
import { gather } from '../../../sdk/pages.js';
import { note, plain } from '../../print.js';

const OFFERED = 30;

/** How often the firewall has refused each of a box's attempts, by the entry's id. */
export type Refusals = Map<string, EgressEntry>;

export async function refusalsOf(box: Box): Promise<Refusals> {
  const { items } = await gather((page) => box.egress(page));
  return new Map(items.filter(({ allowed }) => !allowed).map((entry) => [entry.id, entry]));
}

/** The rules that would have let through what was refused since `before`. */
export async function refusedSince(box: Box, before: Refusals): Promise<string[]> {
  const fresh = [...(await refusalsOf(box)).values()].filter(({ id, count }) => count > (before.get(id)?.count ?? 0));
  const ruleFor = ({ host, port }: EgressEntry) => {
    const name = host.includes(':') && !host.startsWith('[') ? `[${host}]` : host;
    return port === null || port === 80 || port === 443 ? name : `${name}:${port}`;
  };
  // The box chose these names, and one with a `*` or an `@` would be a rule for many hosts.
  return [...new Set(fresh.map(ruleFor))].filter((rule) => /^[\w.:[\]-]+$/.test(rule));
}

/** Says which hosts were refused. With `offer`, the person may allow some. */
export async function reportRefused(box: Box, rules: string[], offer: boolean): Promise<void> {
  if (rules.length === 0) return;
  const shown = rules.slice(0, OFFERED);
  const all = rules.length > OFFERED ? ` and more: sandpen box egress ${box.name}` : '';
  note(`The firewall refused ${shown.join(', ')}${all}`);
  if (!offer) return note(`To allow one, add: --allow ${shellQuote(shown[0] ?? '')}`);
  const { multiselect } = await import('@clack/prompts');
  const options = shown.map((value) => ({ value, label: plain(value) }));
  const message = 'Allow any of them from now on? Space picks one, and Enter goes on.';
  const allow = await multiselect({ message, options, required: false, output: process.stderr });
  if (!Array.isArray(allow) || allow.length === 0) return;
  // A rule that the key or the server forbids must not keep the person from the review.
  await box.setNetwork({ allow, add: true }).catch(({ message, hint }) => note(`sandpen: ${message} ${hint}`));
}
