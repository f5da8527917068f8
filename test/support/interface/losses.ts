/** JSON Schema, with `function` as one more type. */
export interface Schema {
  $ref?: string;
  type?: string | string[];
  const?: unknown;
  enum?: unknown[];
  anyOf?: Schema[];
  oneOf?: Schema[];
  properties?: Record<string, Schema>;
  required?: string[];
  additionalProperties?: Schema | boolean;
  items?: Schema;
  takes?: Schema;
  gives?: Schema;
  [keyword: string]: unknown;
}

/** Whether a user's program sends the value, or gets it. */
type Way = 'in' | 'out';

const FLOORS = ['minimum', 'exclusiveMinimum', 'minLength', 'minItems'];
const CEILINGS = ['maximum', 'exclusiveMaximum', 'maxLength', 'maxItems'];

/** Follows references, and gives one schema for each type or value that it allows. */
function choicesOf(schema: Schema, root: Schema): Schema[] {
  const { $ref, anyOf, oneOf, enum: values, ...rest } = schema;
  if ($ref)
    return choicesOf(
      $ref
        .split('/')
        .slice(1)
        .reduce((at, name) => at[name], root),
      root,
    );
  if (anyOf ?? oneOf) return (anyOf ?? oneOf).flatMap((each) => choicesOf(each, root));
  if (values) return values.map((value) => ({ type: value === null ? 'null' : typeof value, const: value }));
  return Array.isArray(rest.type) ? rest.type.map((type) => ({ ...rest, type })) : [schema];
}

const covers = (wide: Schema, narrow: Schema) =>
  !wide.type || wide.type === narrow.type || (wide.type === 'number' && narrow.type === 'integer');

/** What a program that was written for `old` would miss in `now`. Additions are no loss. */
export function lossesOf(old: Schema, now: Schema): string[] {
  const open: [Schema, Schema, Way][] = [];

  function compare(was: Schema, is: Schema, way: Way, path: string): string[] {
    const [before, after] = [choicesOf(was, old), choicesOf(is, now)];
    // A call that returned nothing may start to return a value.
    if (way === 'out' && was.type === 'void') return [];
    const lost = before.flatMap((choice) => {
      const fits = (other: Schema) =>
        (way === 'in' ? covers(other, choice) : covers(other, choice) || covers(choice, other)) &&
        (other.const === undefined || other.const === choice.const);
      const tries = after.filter(fits).map((other) => compareOne(choice, other, way, path));
      if (tries.length > 0) return tries.sort((a, b) => a.length - b.length)[0];
      // A reply that is never null any more breaks nobody.
      if (way === 'out' && choice.type === 'null') return [];
      return [`${path}: ${JSON.stringify(choice.const) ?? choice.type ?? 'any value'} is gone`];
    });
    const strange = way === 'out' ? after.filter((other) => !before.some((choice) => covers(choice, other))) : [];
    return [...lost, ...strange.map(({ type = 'anything' }) => `${path}: may now be ${type}`)];
  }

  function compareOne(was: Schema, is: Schema, way: Way, path: string): string[] {
    if (open.some(([a, b, theirs]) => a === was && b === is && theirs === way)) return [];
    open.push([was, is, way]);
    const within = (keyword: string, inner: Way, name: string) =>
      typeof was[keyword] === 'object'
        ? compare(was[keyword] as Schema, (is[keyword] ?? {}) as Schema, inner, name)
        : [];
    const losses = [
      ...compareFields(was, is, way, path),
      ...within('items', way, `${path}[]`),
      ...within('additionalProperties', way, `${path}.*`),
      ...within('takes', way === 'in' ? 'out' : 'in', `${path}(…)`),
      ...within('gives', way, `${path}()`),
      ...(way === 'in' ? narrowings(was, is).map((keyword) => `${path}: its ${keyword} has changed`) : []),
    ];
    open.pop();
    return losses;
  }

  function compareFields(was: Schema, is: Schema, way: Way, path: string): string[] {
    const [strict, lax] = way === 'in' ? [is, was] : [was, is];
    const changed = (strict.required ?? []).filter((name) => is.properties?.[name] && !lax.required?.includes(name));
    return [
      ...Object.entries(was.properties ?? {}).flatMap(([name, field]) =>
        is.properties?.[name] ? compare(field, is.properties[name], way, `${path}.${name}`) : `${path}.${name} is gone`,
      ),
      ...changed.map((name) => `${path}.${name} ${way === 'in' ? 'is now required' : 'may now be missing'}`),
    ];
  }

  return [...new Set(compare(old, now, 'out', ''))];
}

function narrowings(was: Schema, is: Schema): string[] {
  const differs = (keyword: string) => JSON.stringify(is[keyword]) !== JSON.stringify(was[keyword]);
  return [
    ...FLOORS.filter((keyword) => Number(is[keyword]) > Number(was[keyword] ?? -Infinity)),
    ...CEILINGS.filter((keyword) => Number(is[keyword]) < Number(was[keyword] ?? Infinity)),
    ...['pattern', 'format'].filter((keyword) => keyword in is && differs(keyword)),
    ...['default'].filter((keyword) => keyword in was && differs(keyword)),
    ...(is.additionalProperties === false && was.additionalProperties !== false ? ['additionalProperties'] : []),
  ];
}

export function record(properties: Record<string, Schema>, required = Object.keys(properties)): Schema {
  return { type: 'object', properties, required };
}
