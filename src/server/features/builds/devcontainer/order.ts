import { SandpenError } from '../../../../api/errors.js';

export interface Ordered {
  /** As it was written. */
  ref: string;
  /** The refs or ids of those that must come first, if they are installed at all. */
  after: string[];
}

/** A feature's name without its version. */
export function idOf(ref: string): string {
  // Each branch can start at only one place in a run, so a long name is read once.
  return ref.toLowerCase().replace(/(^|\/)([^/@:]*)[@:][^/]*$|(?<!\/)\/+$/, '$1$2');
}

/**
 * The order of the specification. Each round takes the features that wait for none, by name; of those, the ones
 * that `preferred` names first go alone.
 */
export function inInstallOrder<Feature extends Ordered>(features: Feature[], preferred: string[] = []): Feature[] {
  const ids = preferred.map(idOf);
  const ranks = new Map(ids.map((id, rank) => [id, rank] as const).reverse());
  const rankOf = ({ ref }: Feature) => ranks.get(idOf(ref)) ?? ids.length;
  const awaited = new Map(
    features.map((feature) => {
      const after = new Set(feature.after.map(idOf));
      after.delete(idOf(feature.ref));
      return [feature, features.filter(({ ref }) => after.has(idOf(ref)))];
    }),
  );
  const ordered: Feature[] = [];
  let waiting = features.toSorted((a, b) => (a.ref < b.ref ? -1 : Number(a.ref > b.ref)));
  while (waiting.length > 0) {
    const free = waiting.filter((feature) => !awaited.get(feature)?.some((other) => waiting.includes(other)));
    if (free.length === 0) {
      const message = `These features wait for each other: ${waiting.map(({ ref }) => ref).join(', ')}.`;
      throw new SandpenError('invalid_request', message, 'Correct their dependsOn or installsAfter.');
    }
    const best = Math.min(...free.map(rankOf));
    ordered.push(...free.filter((feature) => rankOf(feature) === best));
    waiting = waiting.filter((feature) => !ordered.includes(feature));
  }
  return ordered;
}
