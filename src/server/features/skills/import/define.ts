import { posix } from 'node:path';
import { parse as parseToml } from 'smol-toml';
import { z } from 'zod';
import { messageOf, SandpenError } from '../../../../api/errors.js';
import type { Declaration, Definition, Format } from '../../../../api/skills.js';
import type { AgentType } from '../../../../api/terms.js';
import { AGENTS } from '../../agents/adapters/index.js';
import { requireUsableSchema } from '../check/index.js';
import { declareParameters, splitEntry, warningsAbout } from '../entry.js';
import { SKILLS_DIR } from '../layout.js';
import { type Files, textToParse } from './files.js';
import { isMap } from './manifest.js';

const TASK = { task: { required: false, description: 'What to do with the input, beyond what the skill says.' } };

export interface InstallStep {
  /** The command runs in this file's folder. Packages that are named one by one have none. */
  file?: string;
  tool: 'pip' | 'npm';
  command: string[];
}

const FOLDERS = ['', 'scripts/'];
const PIP = ['python3', '-m', 'pip', 'install', '--user', '--no-input', '--no-cache-dir', '--no-warn-script-location'];
const NPM = ['--omit=dev', '--no-audit', '--no-fund'];

const PyProject = z.object({
  project: z
    .object({ dependencies: z.array(z.string()).optional(), dynamic: z.array(z.string()).optional() })
    .optional(),
  tool: z.object({ poetry: z.object({ dependencies: z.unknown().optional() }).optional() }).optional(),
});
const Names = z.record(z.string(), z.unknown()).optional();
const Package = z.object({ dependencies: Names, optionalDependencies: Names });

const MAX_MARKS = 50_000;

/** A file of tiny values takes seconds to parse and check. Each of these marks can start a value or a table. */
function withFewValues(text: string): string {
  if (text.split(/[,.=[{]/, MAX_MARKS + 2).length <= MAX_MARKS + 1) return text;
  throw new Error(`it has over ${MAX_MARKS} of the marks , . = [ {. List its dependencies with --pip or --npm`);
}

/** For each file, the command that it calls for, if any. `has` tells of the files beside it. */
const READERS: Record<string, (text: string, has: (name: string) => boolean) => string[] | undefined> = {
  'requirements.txt': (text) =>
    /^[^\S\r\n\u2028\u2029]*[^#\s]/m.test(text) ? [...PIP, '-r', 'requirements.txt'] : undefined,
  'pyproject.toml'(text) {
    const { project, tool } = PyProject.parse(parseToml(withFewValues(text)));
    // Most skills are no package that could be built, so only what they need is installed.
    if (project?.dependencies?.length) return [...PIP, '--', ...project.dependencies];
    return project?.dynamic?.includes('dependencies') || tool?.poetry?.dependencies ? [...PIP, '.'] : undefined;
  },
  'package.json'(text, has) {
    const { dependencies, optionalDependencies } = Package.parse(JSON.parse(withFewValues(text)));
    if (Object.keys({ ...dependencies, ...optionalDependencies }).length === 0) return undefined;
    return ['npm', has('package-lock.json') ? 'ci' : 'install', ...NPM];
  },
};

export function planInstall(files: Files, warnings: string[]): InstallStep[] {
  const steps: InstallStep[] = [];
  for (const folder of FOLDERS) {
    for (const [name, read] of Object.entries(READERS)) {
      const file = `${folder}${name}`;
      const content = files.get(file)?.content;
      try {
        const command = content && read(textToParse(content), (other) => files.has(`${folder}${other}`));
        if (command) steps.push({ file, tool: command[0] === 'npm' ? 'npm' : 'pip', command });
      } catch (error) {
        const why = error instanceof z.ZodError ? z.prettifyError(error) : messageOf(error);
        warnings.push(`${file} cannot be read, so nothing is installed from it: ${why.split('\n')[0]}`);
      }
    }
  }
  return steps;
}

/** Node's go above the skill's folder, where both `import` and `require` find them and its package.json stays as it is. */
function planPackages({ pip, npm }: Pick<Definition, 'pip' | 'npm'>): InstallStep[] {
  const steps: InstallStep[] = [];
  if (pip) steps.push({ tool: 'pip', command: [...PIP, '--', ...pip] });
  if (npm)
    steps.push({ tool: 'npm', command: ['npm', 'install', '--prefix', SKILLS_DIR, '--no-save', ...NPM, '--', ...npm] });
  return steps;
}

/** An empty list is left out, so that it changes no revision's hash. */
function packagesOf(...lists: (string[] | undefined)[]): string[] | undefined {
  const all = [...new Set(lists.flatMap((list = []) => list))].sort();
  return all.length > 0 ? all : undefined;
}

interface Sources {
  files: Files;
  /** The paths that were left out, because they are links. */
  links: Set<string>;
  /** From its SKILL.md. */
  own: Declaration;
  /** From the request. */
  asked: Declaration;
  /** Those of the named secrets that the vault has. */
  findSecrets(names: string[]): Promise<{ name: string }[]>;
}

/** A list in the request replaces the skill's, so that a reviewer can narrow it. Parameters, variables and packages are joined. */
function merge(own: Declaration, asked: Declaration): Declaration {
  const names = Object.keys({ ...own.params, ...asked.params });
  const params = Object.fromEntries(names.map((name) => [name, { ...own.params?.[name], ...asked.params?.[name] }]));
  const way = asked.entry === undefined && !asked.agent ? own : asked;
  return { ...own, ...asked, entry: way.entry, agent: way.agent, params, env: { ...own.env, ...asked.env } };
}

/** The working directory is not the skill's, so a word that is the path of one of its files gets {skill}/ in front. */
function anchor(words: string[], files: Files, output: string | null, warnings: string[]): string[] {
  warnings.push(...warningsAbout(words));
  return words.map((word) => {
    const [, own] = /^\{skill\}\/([^{]+\.\w+)$/.exec(word) ?? [];
    if (own && !files.has(posix.normalize(own))) warnings.push(`The entry names ${own}, which is not in the skill.`);
    const isOwn = /[./]/.test(word) && word !== output && files.has(posix.normalize(word));
    return isOwn ? `{skill}/${posix.normalize(word)}` : word;
  });
}

function outputOf(given: string | undefined): string | null {
  return given === undefined ? null : posix.normalize(given.replace(/^\{outdir\}/, '.')).replace(/(.)\/$/, '$1');
}

type Tree = Pick<Sources, 'files' | 'links'>;

function parseSchema(text: string, name: string): unknown {
  if (text.trim() === '') throw new Error(`${name} is empty`);
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`${name} is not JSON (${messageOf(error)})`);
  }
}

/** `given` is the path of a file in the skill, or the schema's own text. */
function readSchema(given: string, { files, links }: Tree): unknown {
  const path = posix.normalize(given);
  const file = files.get(path);
  if (file) return parseSchema(textToParse(file.content), given);
  if (given.includes('{') || given.trim() === '') return parseSchema(given, 'it');
  const link = [...links].find((each) => `${path}/`.startsWith(`${each}/`));
  throw new Error(link ? `${link} is a link, and a skill's links are not followed` : `the skill has no file ${given}`);
}

async function formatOf(side: 'input' | 'output', declared: Declaration, tree: Tree): Promise<Format> {
  const media_type = declared[`${side}_type`];
  const given = declared[`${side}_schema`];
  if (given === undefined) return { media_type: media_type ?? null, schema: null };
  try {
    if (media_type && !/json/.test(media_type)) throw new Error(`a schema describes JSON, and not ${media_type}`);
    const schema = typeof given === 'string' ? readSchema(given, tree) : given;
    if (!isMap(schema)) throw new Error('it is not an object');
    await requireUsableSchema(schema);
    return { media_type: media_type ?? 'application/json', schema };
  } catch (error) {
    const message = `The ${side} schema cannot be used: ${messageOf(error).slice(0, 300)}.`;
    throw new SandpenError('invalid_request', message, 'Give a JSON Schema, or the path of one.');
  }
}

/** An agent gets the first of its credentials that the vault has, unless the skill names one. */
async function secretsOf(agent: AgentType | undefined, named: string[], find: Sources['findSecrets']) {
  const usable = agent ? AGENTS[agent].credentials.map(({ name }) => name) : [];
  if (usable.some((name) => named.includes(name))) return named;
  const stored = await find(usable);
  const chosen = usable.find((name) => stored.some((secret) => secret.name === name)) ?? usable[0];
  return chosen ? [...named, chosen] : named;
}

/** Resolves how a revision runs, from its SKILL.md and the request. */
export async function define(
  { files, links, own, asked, findSecrets }: Sources,
  warnings: string[],
): Promise<{ definition: Definition; install: InstallStep[] }> {
  const declared = merge(own, asked);
  const { agent } = declared;
  if (agent && declared.entry !== undefined) {
    throw new SandpenError('invalid_request', 'A skill runs by an entry or by an agent, not both.', 'Leave one out.');
  }
  const output = outputOf(declared.output);
  const entry = declared.entry === undefined ? null : anchor(splitEntry(declared.entry), files, output, warnings);
  if (!output && entry?.some((word) => word.includes('{output}'))) {
    throw new SandpenError('invalid_request', 'The entry has {output}, and no file is named.', 'Add --output FILE.');
  }
  if (!output && entry?.some((word) => word.includes('{outdir}'))) {
    warnings.push(
      'The output is stdout, and what is written to {outdir} is lost. Add --output FILE, or --output . for all.',
    );
  }
  const fromFiles = declared.install === false ? [] : planInstall(files, warnings);
  const listed = declared.install === false ? {} : own;
  const packages = { pip: packagesOf(listed.pip, asked.pip), npm: packagesOf(listed.npm, asked.npm) };
  const secrets = await secretsOf(agent, declared.secrets ?? [], findSecrets);

  const definition: Definition = {
    entry,
    agent: agent ?? null,
    output,
    params: declareParameters({ ...(agent && TASK), ...declared.params }, entry ?? []),
    input_format: await formatOf('input', declared, { files, links }),
    output_format: await formatOf('output', declared, { files, links }),
    allow: (declared.allow ?? []).toSorted(),
    secrets: secrets.toSorted(),
    volumes: declared.volumes?.length ? declared.volumes : undefined,
    env: Object.fromEntries(Object.entries(declared.env ?? {}).sort()),
    image: declared.image ?? null,
    timeout: declared.timeout ?? null,
    memory: declared.memory ?? null,
    max_output: declared.max_output ?? null,
    dependencies: fromFiles.flatMap(({ file }) => file ?? []),
    ...packages,
  };
  return { definition, install: [...fromFiles, ...planPackages(packages)] };
}
