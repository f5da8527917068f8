import { SandpenError } from '../../../../api/errors.js';
import { LIMITS } from '../../../../api/limits.js';
import { formatSize } from '../../../../api/units.js';
import type { Archive } from '../plan/archive.js';
import { type Origin, type Plan, placed, placing, type Stage, type Step } from '../plan/index.js';
import { parseWord } from '../plan/words.js';
import { actionOf } from './actions.js';
import { invalid, splitFlags } from './flags.js';
import { type Instruction, readInstructions, splitWords } from './instructions.js';

export interface Dockerfile {
  text: string;
  /** What to call it in errors. */
  name: string;
  target?: string;
}

function stageOf(instruction: Instruction, earlier: Stage[]): Stage {
  const { flags, rest } = splitFlags(instruction);
  const platform = flags.word('platform');
  flags.refuseOthers();
  const [image, as, given, ...others] = splitWords(rest, instruction.escape);
  const name = given?.toLowerCase();
  if (!image || others.length > 0 || (as !== undefined && (as.toUpperCase() !== 'AS' || !name)))
    throw invalid('FROM takes IMAGE, or IMAGE AS NAME.');
  if (name && !/^[a-z][\w.-]*$/.test(name))
    throw invalid(`A stage cannot be called ${given}.`, 'Start its name with a letter, and use no symbols.');
  if (name && earlier.some((stage) => stage.name === name)) throw invalid(`There already is a stage called ${name}.`);
  const base = { image: parseWord(image, instruction.escape), platform };
  return { origin: instruction.origin, name, base, steps: [] };
}

function targetOf(stages: Stage[], { name, target }: Dockerfile): number {
  if (stages.length === 0) throw invalid(`${name} has no FROM.`, 'Start it with FROM IMAGE, or FROM host');
  const index =
    target === undefined ? stages.length - 1 : stages.findIndex((each) => each.name === target.toLowerCase());
  if (index >= 0) return index;
  const names = stages.flatMap((stage) => stage.name ?? []);
  const hint = names.length > 0 ? `Its stages are ${names.join(', ')}.` : 'Name one: FROM IMAGE AS NAME';
  throw new SandpenError('invalid_request', `${name} has no stage called ${target}.`, hint);
}

/** Reads all of the file, so that a fault in any line is found before a step runs. */
export function planDockerfile(dockerfile: Dockerfile, context: Archive): Plan {
  const stepOf = (instruction: Instruction): Step =>
    placing(instruction.origin, () => ({ ...actionOf(instruction, context), origin: instruction.origin }));
  const args: Plan['args'] = [];
  const stages: Stage[] = [];

  const placeOf = (line: number) => ({ place: `${dockerfile.name}, line ${line}`, line });
  for (const instruction of readInstructions(dockerfile.text, placeOf)) {
    const stage = stages.at(-1);
    const step = instruction.keyword === 'FROM' ? undefined : stepOf(instruction);
    if (!step) stages.push(placing(instruction.origin, () => stageOf(instruction, stages)));
    else if (stage) stage.steps.push(step);
    else if (step.op === 'arg') args.push(step);
    else throw placed(invalid(`${instruction.keyword} comes before any FROM.`, 'Only ARG may.'), step.origin);
  }

  function triggers(instructions: string[], { place, line }: Origin): Step[] {
    const inBase = () => ({ place: `${place}, in an ONBUILD of its base`, line });
    const text = instructions.join('\n');
    if (text.length > LIMITS.dockerfileBytes) {
      const message = `The ONBUILD instructions are over ${formatSize(LIMITS.dockerfileBytes)} in all.`;
      throw placed(new SandpenError('too_large', message, 'Put some in a script.'), inBase());
    }
    return readInstructions(text, inBase).map(stepOf);
  }
  return { args, stages, target: targetOf(stages, dockerfile), triggers };
}
