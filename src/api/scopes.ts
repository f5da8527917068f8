const AREAS = ['sessions', 'boxes', 'skills', 'storage', 'vault', 'terminals', 'environments'] as const;

export type Scope = `${(typeof AREAS)[number]}:${'read' | 'write'}` | 'admin' | 'operator';

export const SCOPES: Scope[] = [
  ...AREAS.flatMap((area) => [`${area}:read`, `${area}:write`] as const),
  'admin',
  'operator',
];

export const DEFAULT_SCOPES: Scope[] = ['sessions:write', 'boxes:write', 'skills:write', 'storage:write'];

/** `operator` includes everything, `admin` everything in one org, and write includes read. */
export function covers(held: readonly Scope[], needed: Scope): boolean {
  return held.some(
    (scope) =>
      scope === needed ||
      scope === 'operator' ||
      (scope === 'admin' && needed !== 'operator') ||
      scope === needed.replace(':read', ':write'),
  );
}
