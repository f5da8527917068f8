import { readFileSync, statSync } from 'node:fs';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { SandpenError } from '../../api/errors.js';
import { shellQuote } from '../../api/shell-words.js';
import type { Changes, Format, FoundSkill, Parameter, Skill, SkillFile } from '../../api/skills.js';
import { AGENT_TYPES, type AgentType, PARAMETER_TYPES } from '../../api/terms.js';
import { formatDuration, formatSize, parseSize } from '../../api/units.js';
import type { VolumeMount } from '../../api/volumes.js';
import { gather } from '../../sdk/pages.js';
import type { UploadFilter } from '../../sdk/upload-types.js';
import type { Register } from '../context.js';
import { ALLOW, addEnvFlag, addFilterFlags, duration, flag, repeated, variablesOf } from '../flags.js';
import { ago, fields, note, noteLeftOut, plain, table, withProgress } from '../print.js';
import { decodeValue } from '../text.js';
import { showMounts, VOLUME } from '../volume-flag.js';

const SHOWN_FILES = 20;

function showEntry(words: string[]): string {
  return words
    .map((word) => (shellQuote(word.replace(/[{}]/g, '')).startsWith("'") ? shellQuote(word) : word))
    .join(' ');
}

function showParameter({ type, required, default: fallback, enum: choices, description }: Parameter): string {
  const need = required ? 'required' : fallback === undefined ? 'optional' : `default ${JSON.stringify(fallback)}`;
  return `${choices?.join('|') ?? type}, ${need}${description ? `: ${description}` : ''}`;
}

function showFormat({ media_type, schema }: Format): string {
  return `${media_type ?? 'any format'}${schema ? ', with a schema' : ''}`;
}

/** All that a reviewer needs to see of what a skill may do. */
function describeSkill(skill: Skill): string {
  const { source, timeout, memory, max_output } = skill;
  const params = Object.entries(skill.params).map(([name, parameter]) => [`-P ${name}`, showParameter(parameter)]);
  const bounds = [
    timeout && formatDuration(timeout),
    memory && `${formatSize(memory)} of memory`,
    max_output !== null && `${formatSize(max_output)} of output`,
  ];
  return fields({
    Skill: `${skill.slug}@${skill.revision}`,
    Description: skill.description.replace(/\s+/g, ' '),
    Source: [source.location, source.path !== '.' && `--path ${source.path}`, source.ref && `--ref ${source.ref}`]
      .filter(Boolean)
      .join(' '),
    Commit: source.commit,
    Files: `${skill.files} (${formatSize(skill.size)})`,
    ...(skill.agent ? { Agent: skill.agent } : { Entry: skill.entry ? showEntry(skill.entry) : 'none' }),
    Parameters: Object.keys(skill.params).join(', ') || 'none',
    ...Object.fromEntries(params.map(([name, text]) => [`  ${name}`, text])),
    Input: showFormat(skill.input_format),
    Output: `${skill.output ?? 'stdout'}, ${showFormat(skill.output_format)}`,
    Hosts: skill.allow.join(', ') || (skill.secrets.length > 0 ? 'those of its secrets' : 'none'),
    Secrets: skill.secrets.join(', ') || 'none',
    Volumes: showMounts(skill.volumes),
    Variables: Object.entries(skill.env)
      .map(([name, value]) => `${name}=${shellQuote(value)}`)
      .join(' '),
    Dependencies: skill.dependencies.join(', '),
    'Python packages': skill.pip?.join(', '),
    'Node packages': skill.npm?.join(', '),
    Image: skill.image,
    Bounds: bounds.filter(Boolean).join(', '),
  });
}

function describeChanges({ since, added, removed, changed, settings }: Changes): string {
  const files = Object.entries({ added, removed, changed }).flatMap(([how, paths]) => [
    ...paths.slice(0, SHOWN_FILES).map((path) => `${how} ${path}`),
    ...(paths.length > SHOWN_FILES ? [`${how} ${paths.length - SHOWN_FILES} more files (--json lists them)`] : []),
  ]);
  const lines = [
    ...settings.map(({ name, from, to }) => `${name}: ${JSON.stringify(from)} -> ${JSON.stringify(to)}`),
    ...files,
  ];
  if (lines.length === 0) return 'Nothing has changed since the last import.';
  return [`Changes since ${since}:`, ...lines.map((line) => `  ${plain(line)}`)].join('\n');
}

function noteWarnings({ warnings }: Pick<Skill, 'warnings'>): void {
  for (const warning of warnings) note(`warning: ${warning}`);
}

type Parameters = Record<string, Partial<Parameter>>;

interface SourceFlags extends UploadFilter {
  path?: string;
  ref?: string;
  sourceSecret?: string;
}

interface ImportFlags extends SourceFlags {
  volume?: VolumeMount[];
  name?: string;
  entry?: string;
  agent?: AgentType;
  output?: string;
  param?: Parameters;
  inputType?: string;
  inputSchema?: string;
  outputType?: string;
  outputSchema?: string;
  secret?: string[];
  allow?: string[];
  env?: string[];
  image?: string;
  timeout?: number;
  memory?: number;
  maxOutput?: number;
  pip?: string[];
  npm?: string[];
  install: boolean;
}

function addSourceFlags(command: Command): Command {
  return addFilterFlags(command)
    .argument('<source>', 'a folder, a git URL, or the path or URL of a .tar, .tar.gz or .zip')
    .option('--path <dir>', 'a folder within the source')
    .option('--ref <ref>', 'a branch, tag or commit')
    .option('--source-secret <name>', 'the secret that a private source needs; the skill does not get it');
}

function declare(text: string, earlier: Parameters = {}): Parameters {
  const [, name, typeName, optional, fallback] = /^([\w-]+)(?::(\w+))?(?:(\?)|=(.*))?$/s.exec(text) ?? [];
  const type = PARAMETER_TYPES.find((each) => each === typeName);
  if (!name || (typeName && !type)) {
    throw new InvalidArgumentError(
      `Write NAME, NAME:TYPE, NAME:TYPE=DEFAULT or NAME:TYPE? with ${PARAMETER_TYPES.join(', ')}.`,
    );
  }
  return {
    ...earlier,
    [name]: { type, default: fallback, required: optional || fallback !== undefined ? false : undefined },
  };
}

/** The path of a local file stands for its contents. Any other text is the schema itself, or a path in the skill. */
function schemaOf(given: string | undefined): string | undefined {
  const isFile = given && !given.includes('{') && statSync(given, { throwIfNoEntry: false })?.isFile();
  if (!isFile) return given;
  const text = decodeValue(readFileSync(given), given);
  // The server would take any other text for a path.
  if (text.includes('{')) return text;
  const message = `The schema ${given} is ${text.trim() ? 'not a JSON object' : 'empty'}.`;
  throw new SandpenError('invalid_request', message, 'Write a JSON Schema in it, such as {"type": "object"}.');
}

const importSkill: Register = (group, context) => {
  const command = addSourceFlags(group.command('import').description('import a skill, and show what it may do'))
    .option('--name <slug>', 'what to call it, even if another skill has that slug (default: the name in its SKILL.md)')
    .option('--entry <command>', 'what runs it, with {skill}, {input}, {outdir}, {output} and {param.NAME}')
    .addOption(new Option('--agent <type>', 'a coding agent follows its instructions').choices(AGENT_TYPES))
    .option('--output <file>', 'the file or folder in {outdir} that is the output (default: stdout)')
    .option('-P, --param <name[:type][=default]>', 'declare a parameter; NAME? is optional, with no default', declare)
    .option('--input-type <type>', 'the media types that it takes, such as text/csv')
    .option('--input-schema <file>', 'a JSON Schema that its input must satisfy')
    .option('--output-type <type>', 'the media type that it gives')
    .option('--output-schema <file>', 'a JSON Schema that its output must satisfy')
    .option('--secret <name>', "set its variable to a placeholder, and allow the secret's hosts", repeated)
    .option(...ALLOW);
  addEnvFlag(command)
    .option(...VOLUME)
    .option('--image <image>', 'the root filesystem of its boxes')
    .option('--timeout <duration>', 'the time limit of a run', duration)
    .option('--memory <size>', 'the memory limit of a run', flag(parseSize))
    .option('--max-output <size>', 'the limit on its output', flag(parseSize))
    .option('--pip <package>', 'a Python package that it needs and does not declare', repeated)
    .option('--npm <package>', 'a Node package that it needs and does not declare', repeated)
    .option('--no-install', 'do not install the dependencies that it declares')
    .action(async (source: string, flags: ImportFlags) => {
      const {
        sourceSecret,
        param,
        inputType,
        inputSchema,
        outputType,
        outputSchema,
        secret,
        volume,
        maxOutput,
        install,
        ...same
      } = flags;
      const options = {
        ...same,
        env: variablesOf(flags),
        source_secret: sourceSecret,
        params: param,
        input_type: inputType,
        input_schema: schemaOf(inputSchema),
        output_type: outputType,
        output_schema: schemaOf(outputSchema),
        secrets: secret,
        volumes: volume,
        max_output: maxOutput,
        install: install && undefined,
      };
      const skill = await withProgress((progress) => context.client.skills.import(source, { ...options, ...progress }));
      noteLeftOut(skill);
      context.print(
        skill,
        ({ changes }) => `${describeSkill(skill)}${changes ? `\n\n${describeChanges(changes)}` : ''}`,
      );
      if (!context.json) noteWarnings(skill);
    });
};

const SKILL = ['<skill>', 'SLUG, or SLUG@REVISION'] as const;

function brief({ description }: { description: string }): string {
  return description.replace(/\s+/g, ' ').replace(/^(.{69}).{2,}$/u, '$1…');
}

const skillTable = table<Skill>(
  {
    SLUG: ({ slug }) => slug,
    REVISION: ({ revision }) => revision,
    'RUNS BY': ({ entry, agent }) => agent ?? (entry && 'entry'),
    IMPORTED: ({ created_at }) => ago(created_at),
    DESCRIPTION: brief,
  },
  'There are no skills. Import one: sandpen skill import SOURCE',
);

const foundTable = table<FoundSkill>(
  {
    SLUG: ({ slug }) => slug,
    PATH: ({ path }) => path,
    SCRIPTS: ({ scripts }) => scripts.length,
    WARNINGS: ({ warnings }) => warnings.length,
    DESCRIPTION: brief,
  },
  'No folder there holds a SKILL.md.',
);

const fileTable = table<SkillFile>({ SIZE: ({ size }) => formatSize(size), PATH: ({ path }) => path }, '');

export const skill: Register = (parent, context) => {
  const group = parent.command('skill').description('import and review the skills that `sandbox` runs');
  importSkill(group, context);

  addSourceFlags(group.command('discover').description('list the skills in a source, and import none')).action(
    async (source: string, { sourceSecret, ...flags }: SourceFlags) => {
      const found = await context.client.skills.discover(source, { ...flags, source_secret: sourceSecret });
      noteLeftOut(found);
      context.print(found, foundTable);
    },
  );

  group
    .command('list')
    .description('list skills')
    .action(async () => context.print(await gather(context.client.skills.list), skillTable));

  group
    .command('get')
    .description('show what a skill takes, and what it may do')
    .argument(...SKILL)
    .action(async (ref: string) => {
      const found = await context.client.skills.get(ref);
      context.print(found, describeSkill);
      if (!context.json) noteWarnings(found);
    });

  group
    .command('revisions')
    .description("list a skill's revisions, newest first")
    .argument('<slug>', 'the skill')
    .action(async (slug: string) =>
      context.print(await gather((page) => context.client.skills.revisions(slug, page)), skillTable),
    );

  group
    .command('files')
    .description("list a revision's files, or print one")
    .argument(...SKILL)
    .argument('[path]', 'the file to print')
    .action(async (ref: string, path: string | undefined) => {
      if (path === undefined) return context.print(await context.client.skills.files(ref), fileTable);
      const { pipeline } = await import('node:stream/promises');
      await pipeline(await context.client.skills.streamFile(ref, path), process.stdout, { end: false });
    });

  group
    .command('rm')
    .description('remove a skill, or one revision; its runs and their outputs remain')
    .argument(...SKILL)
    .action(async (ref: string) => {
      await context.client.skills.remove(ref);
      context.confirm({ deleted: [ref] }, `Removed ${ref}.`);
    });
};
