import { readFileSync, statSync } from 'node:fs';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { AGENT_TYPES, type AgentType, PARAMETER_TYPES } from '../../../api/skill-terms.js';
import type { Parameter } from '../../../api/skills.js';
import { parseSize } from '../../../api/units.js';
import type { UploadFilter } from '../../../sdk/upload-types.js';
import type { Register } from '../../context.js';
import { ALLOW, addEnvFlag, addFilterFlags, duration, flag, repeated, variablesOf } from '../../flags.js';
import { noteLeftOut } from '../../print.js';
import { withProgress } from '../../progress.js';
import { decodeValue } from '../../text.js';
import { describeChanges, describeSkill, noteWarnings } from './review.js';

type Parameters = Record<string, Partial<Parameter>>;

export interface SourceFlags extends UploadFilter {
  path?: string;
  ref?: string;
  sourceSecret?: string;
}

interface ImportFlags extends SourceFlags {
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
  install: boolean;
}

export function addSourceFlags(command: Command): Command {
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
  return isFile ? decodeValue(readFileSync(given), given) : given;
}

export const importSkill: Register = (group, context) => {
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
    .option('--image <image>', 'the root filesystem of its boxes')
    .option('--timeout <duration>', 'the time limit of a run', duration)
    .option('--memory <size>', 'the memory limit of a run', flag(parseSize))
    .option('--max-output <size>', 'the limit on its output', flag(parseSize))
    .option('--no-install', 'do not install its dependencies')
    .action(async (source: string, flags: ImportFlags) => {
      const {
        sourceSecret,
        param,
        inputType,
        inputSchema,
        outputType,
        outputSchema,
        secret,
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
