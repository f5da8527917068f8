import { posix } from 'node:path';
import { messageOf, SandpenError } from '../../../../api/errors.js';
import type { AgentType } from '../../../../api/skill-terms.js';
import type { Declaration, Definition, Format } from '../../../../api/skills.js';
import { AGENTS } from '../../agents/adapters/index.js';
import { splitEntry, warningsAbout } from '../entry.js';
import { declareParameters } from '../parameters.js';
import { requireUsableSchema } from '../schemas.js';
import { type Files, textToParse } from './files.js';
import { isMap } from './frontmatter.js';
import { type InstallStep, planInstall } from './install-plan.js';

const TASK = { task: { required: false, description: 'What to do with the input, beyond what the skill says.' } };

interface Sources {
  files: Files;
  /** From its SKILL.md. */
  own: Declaration;
  /** From the request. */
  asked: Declaration;
  /** Those of the named secrets that the vault has. */
  findSecrets(names: string[]): Promise<{ name: string }[]>;
}

/** A list in the request replaces the skill's, so that a reviewer can narrow it. Parameters and variables are joined. */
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

async function formatOf(side: 'input' | 'output', declared: Declaration, files: Files): Promise<Format> {
  const media_type = declared[`${side}_type`];
  const given = declared[`${side}_schema`];
  if (given === undefined) return { media_type: media_type ?? null, schema: null };
  try {
    if (media_type && !/json/.test(media_type)) throw new Error(`a schema describes JSON, and not ${media_type}`);
    const file = typeof given === 'string' ? files.get(posix.normalize(given)) : undefined;
    if (typeof given === 'string' && !file && !given.includes('{')) throw new Error(`the skill has no file ${given}`);
    const schema: unknown = typeof given === 'string' ? JSON.parse(file ? textToParse(file.content) : given) : given;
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
  { files, own, asked, findSecrets }: Sources,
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
  const install = declared.install === false ? [] : planInstall(files, warnings);
  const secrets = await secretsOf(agent, declared.secrets ?? [], findSecrets);

  const definition: Definition = {
    entry,
    agent: agent ?? null,
    output,
    params: declareParameters({ ...(agent && TASK), ...declared.params }, entry ?? []),
    input_format: await formatOf('input', declared, files),
    output_format: await formatOf('output', declared, files),
    allow: (declared.allow ?? []).toSorted(),
    secrets: secrets.toSorted(),
    env: Object.fromEntries(Object.entries(declared.env ?? {}).sort()),
    image: declared.image ?? null,
    timeout: declared.timeout ?? null,
    memory: declared.memory ?? null,
    max_output: declared.max_output ?? null,
    dependencies: install.map(({ file }) => file),
  };
  return { definition, install };
}
