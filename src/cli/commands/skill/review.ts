import type { Changes, Format, Parameter, Skill } from '../../../api/skills.js';
import { formatDuration, formatSize } from '../../../api/units.js';
import { fields, note, plain, shellQuote } from '../../print.js';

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
export function describeSkill(skill: Skill): string {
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
    Variables: Object.entries(skill.env)
      .map(([name, value]) => `${name}=${shellQuote(value)}`)
      .join(' '),
    Dependencies: skill.dependencies.join(', '),
    Image: skill.image,
    Bounds: bounds.filter(Boolean).join(', '),
  });
}

export function describeChanges({ since, added, removed, changed, settings }: Changes): string {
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

export function noteWarnings({ warnings }: Pick<Skill, 'warnings'>): void {
  for (const warning of warnings) note(`warning: ${warning}`);
}
