// Part of `npm run lint`. The tree is the rule: this checks that every import follows it.
import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join, normalize } from 'node:path';

/** Each of the server's folders may import only those before it. */
const SERVER_LAYERS = ['platform', 'runtime', 'resources', 'sandbox', 'features', 'frontends', 'admin'];

/** What each top folder may import besides itself. */
const TOP: Record<string, string[]> = {
  api: [],
  protocol: ['api'],
  guest: ['api', 'protocol'],
  // It puts the same bundle together as the server does.
  sidecar: ['api', 'protocol', 'server/resources/bundles/'],
  sdk: ['api', 'protocol'],
  mcp: ['api', 'protocol', 'sdk'],
  console: ['api', 'protocol', 'sdk'],
  server: ['api', 'protocol', 'mcp/index.js'],
  cli: ['api', 'protocol', 'sdk', 'mcp', 'server/main.js', 'server/host.js'],
};

/** These start often, or run in a browser, and zod is slow to load. */
const WITHOUT_ZOD = /^(guest|sdk|console)\//;
const BOXES_TABLE = /(From|Table|Into|Join)\('boxes|\bliveBoxes\b/;

function* faultsOf(file: string, target: string): Generator<string> {
  const [top = '', layer = ''] = file.split('/');
  const [targetTop, targetLayer = '', driver = ''] = target.split('/');
  if (targetTop !== top && !TOP[top]?.some((allowed) => target.startsWith(allowed))) yield `${top}/ may not import`;
  if (top !== 'server' || targetTop !== 'server' || !SERVER_LAYERS.includes(layer)) return;
  const rank = SERVER_LAYERS.indexOf(targetLayer);
  if (rank < 0 || rank > SERVER_LAYERS.indexOf(layer)) yield `${layer}/ lies below`;
  if (layer !== 'runtime' && targetLayer === 'runtime' && /^(local|kubernetes|fake)$/.test(driver))
    yield 'only runtime/ may know a driver such as';
}

/** The two sibling folders that an import joins. A folder and one inside it are not siblings. */
function siblingsOf(file: string, target: string): [string, string] | undefined {
  const from = dirname(file).split('/');
  const to = dirname(target).split('/');
  const depth = from.findIndex((name, index) => name !== to[index]);
  if (depth < 0 || depth >= to.length) return undefined;
  return [from.slice(0, depth + 1).join('/'), to.slice(0, depth + 1).join('/')];
}

function findCycle(edges: Map<string, Set<string>>, path: string[]): string[] | undefined {
  for (const next of edges.get(path.at(-1) ?? '') ?? []) {
    const cycle = next === path[0] ? [...path, next] : !path.includes(next) && findCycle(edges, [...path, next]);
    if (cycle) return cycle;
  }
  return undefined;
}

const faults: string[] = [];
const edges = new Map<string, Set<string>>();
for (const file of readdirSync('src', { recursive: true, encoding: 'utf8' })) {
  if (!/(?<!\.test)\.tsx?$/.test(file)) continue;
  const source = readFileSync(join('src', file), 'utf8');
  if (BOXES_TABLE.test(source) && !file.startsWith('server/sandbox/boxes/'))
    faults.push(`${file}: only sandbox/boxes/ may query the boxes' table`);
  if (WITHOUT_ZOD.test(file) && /^import (?!type).* from 'zod'/m.test(source))
    faults.push(`${file}: it may not load zod`);
  for (const [, specifier = ''] of source.matchAll(/(?:from |import\()'(\.[^']+\.js)'/g)) {
    const target = normalize(join(dirname(file), specifier));
    for (const fault of faultsOf(file, target)) faults.push(`${file}: ${fault} ${target}`);
    const [from, to] = siblingsOf(file, target) ?? [];
    if (from && to) edges.set(from, (edges.get(from) ?? new Set()).add(to));
  }
}
for (const folder of edges.keys()) {
  const cycle = findCycle(edges, [folder]);
  if (cycle && folder === cycle.toSorted()[0]) faults.push(`These folders form a cycle: ${cycle.join(' -> ')}`);
}

for (const fault of faults) console.error(fault);
process.exitCode = faults.length > 0 ? 1 : 0;
