import { posix } from 'node:path';
import { SandpenError } from '../../../api/errors.js';
import { createPacer } from '../../../protocol/pace.js';
import { DEFAULT_USER } from '../../../protocol/paths.js';
import { requireGrants } from '../../resources/auth/grants.js';
import { findEnvironment, layersOf, templateOf } from '../../resources/environments/index.js';
import { HOST_IMAGE, isHostImage } from '../../resources/images/rows.js';
import { userOf } from '../../sandbox/boxes/defaults.js';
import type { Attempt } from './attempt.js';
import { globalsOf, requirePlatform } from './plan/globals.js';
import { type Origin, type Plan, placed, SCRATCH, type Stage, type Step } from './plan/index.js';
import type { ArgValues } from './plan/values.js';
import { expand } from './plan/words.js';
import { applySetting, DEFAULT_PATH, type StageState, scopeOf, workdirOf } from './stage.js';
import { copyWork, folderWork } from './steps/copy.js';
import { takeStep } from './steps/index.js';
import { runWork, unmountedSecrets } from './steps/run.js';
import type { Work } from './steps/work.js';

const BLANK = { snapshots: [], builtOn: null, env: {}, managed: {}, args: {}, config: {} };

function at<Result>(origin: Origin, work: () => Promise<Result>): Promise<Result> {
  return work().catch((error) => Promise.reject(placed(error, origin)));
}

/** The stages and images that a step names with no variable. */
function namesIn(step: Step): string[] {
  const readers = step.op === 'run' ? (step.mounts ?? []) : [step];
  const words = readers.flatMap((each) => ('from' in each && Array.isArray(each.from) ? [each.from] : []));
  return words.filter((word) => word.every((part) => typeof part === 'string')).map((word) => word.join(''));
}

/** Carries out a plan. A stage is built when it is first needed, and only then. */
class Evaluation {
  readonly #attempt: Attempt;
  readonly #plan: Plan;
  readonly #values: ArgValues;
  readonly #commonSecrets: string[];
  /** Null while it is being built. */
  readonly #stages = new Map<Stage, StageState | null>();
  readonly #images = new Map<string, StageState>();
  readonly #unusedArgs: Set<string>;
  readonly #pace = createPacer();

  constructor(attempt: Attempt, plan: Plan, values: ArgValues) {
    this.#attempt = attempt;
    this.#plan = plan;
    this.#values = values;
    this.#unusedArgs = new Set(values.given.keys());
    this.#commonSecrets = unmountedSecrets(plan, attempt.reach.secrets);
  }

  async run(): Promise<StageState> {
    const { args, stages, target, finish } = this.#plan;
    for (const step of [...args, ...stages.flatMap(({ steps }) => steps)]) this.#noteArgs(step);
    const built = await this.#build(stages[target] as Stage);
    const finished = await this.#apply(built, (await finish?.(built.config)) ?? []);
    if (this.#unusedArgs.size > 0)
      await this.#attempt.log.say('warning', `No ARG takes the build argument ${[...this.#unusedArgs].join(', ')}.`);
    return finished;
  }

  #noteArgs(step: Step): void {
    if (step.op === 'arg') for (const [name] of step.args) this.#unusedArgs.delete(name);
  }

  async #build(stage: Stage): Promise<StageState> {
    const known = this.#stages.get(stage);
    if (known === null)
      throw new SandpenError('invalid_request', 'A stage cannot depend on itself.', 'Copy from an earlier one.');
    if (known) return known;
    this.#stages.set(stage, null);
    // The stages that it copies from come first, so that the log shows each in one piece.
    for (const step of stage.steps)
      for (const name of namesIn(step))
        await at(step.origin, async () => this.#stageNamed(name) && this.#findTree(name));
    await this.#pace();
    const base = await at(stage.origin, () => this.#baseOf(stage));
    const { OnBuild = [], ...config } = base.config;
    const triggers = this.#plan.triggers?.(OnBuild, stage.origin) ?? [];
    const built = await this.#apply({ ...base, config, hasOwnCmd: false }, [...triggers, ...stage.steps]);
    this.#stages.set(stage, built);
    return built;
  }

  async #baseOf(stage: Stage): Promise<StageState> {
    const { base, origin } = stage;
    const announce = () => this.#attempt.log.say('step', origin.text);
    if ('environment' in base) return announce().then(() => this.#environment(base.environment));
    requirePlatform(expand(base.platform ?? [], this.#values.global));
    const name = expand(base.image, this.#values.global);
    if (name === '') throw new SandpenError('invalid_request', 'FROM names no image.', 'Give its ARG a --build-arg.');
    const earlier = this.#plan.stages.slice(0, this.#plan.stages.indexOf(stage));
    const parent = earlier.find((each) => each.name === name.toLowerCase());
    const built = parent && (await this.#build(parent));
    await announce();
    return built ?? this.#image(name);
  }

  async #image(name: string): Promise<StageState> {
    const { parts, caller, signal } = this.#attempt;
    const env = { PATH: DEFAULT_PATH };
    if (name === SCRATCH) return { ...BLANK, image: SCRATCH, imageLayers: [], env };
    if (isHostImage(name)) return { ...BLANK, image: HOST_IMAGE, imageLayers: null };
    const known = this.#images.get(name);
    if (known) return known;
    const image = this.#attempt.keep(await parts.images.resolve(caller, name, signal));
    const config = await parts.images.requireConfig(caller, image, signal);
    const state = {
      ...BLANK,
      image: image.name,
      imageLayers: image.layers,
      env: { ...env, ...image.variables },
      config,
    };
    this.#images.set(name, state);
    return state;
  }

  /** Its files and variables, and how its commands run. Its rules and secrets stay behind. */
  async #environment(ref: string): Promise<StageState> {
    const { parts, caller } = this.#attempt;
    const template = templateOf(await findEnvironment(parts.db, caller.org_id, ref));
    await requireGrants(parts, caller, template);
    if (!(await this.#attempt.hold(layersOf(template))))
      throw new SandpenError('not_found', `The environment ${ref} was deleted.`, 'Build it again.');
    const { image, imageLayers, snapshots, builtOn, imageEnv: env, imageConfig, cwd } = template;
    const managed = parts.vault.variables.open(caller.org_id, template.env);
    const config = {
      ...(template.asImage && imageConfig),
      User: userOf(template),
      WorkingDir: cwd ?? DEFAULT_USER.home,
    };
    return { image, imageLayers, snapshots, builtOn, env, managed, args: {}, config };
  }

  /** For `--from`, which may also give a stage's number. */
  #stageNamed(name: string): Stage | undefined {
    const { stages } = this.#plan;
    if (!/^\d+$/.test(name)) return stages.find((each) => each.name === name.toLowerCase());
    if (Number(name) < stages.length) return stages[Number(name)];
    throw new SandpenError('invalid_request', `There is no stage ${name}.`, 'The first is 0.');
  }

  readonly #findTree = (name: string): Promise<StageState> => {
    const stage = this.#stageNamed(name);
    return stage ? this.#build(stage) : this.#image(name);
  };

  async #apply(first: StageState, steps: Step[]): Promise<StageState> {
    let state = first;
    for (const step of steps) {
      // On SQLite, a setting or a cached step waits for nothing, so no other request would get a turn.
      await this.#pace();
      this.#attempt.signal.throwIfAborted();
      this.#attempt.lastGood = state;
      this.#noteArgs(step);
      state = await at(step.origin, () => this.#take(state, step));
    }
    this.#attempt.lastGood = state;
    return state;
  }

  async #take(state: StageState, step: Step): Promise<StageState> {
    const attempt = this.#attempt;
    const findTree = this.#findTree;
    const changed = async (next: StageState, work: Work): Promise<StageState> => {
      // Another stage may have been built meanwhile.
      attempt.lastGood = state;
      const snapshots = await takeStep(attempt, state, step, work);
      const builtOn = state.imageLayers ? null : (state.builtOn ?? attempt.parts.boxes.driver.host.versions);
      return { ...next, snapshots, builtOn };
    };

    if (step.op === 'run')
      return changed(state, await runWork(step, { attempt, state, findTree, secrets: this.#commonSecrets }));
    if (step.op === 'copy') return changed(state, await copyWork(attempt, state, step, findTree));
    if (step.op === 'workdir') {
      const WorkingDir = posix.resolve(workdirOf(state), expand(step.path, scopeOf(state)));
      const next = { ...state, config: { ...state.config, WorkingDir } };
      if (WorkingDir !== '/') return changed(next, folderWork(next));
      await attempt.log.say('step', step.origin.text);
      return next;
    }
    if (step.origin.text) await attempt.log.say('step', step.origin.text);
    return applySetting(state, step, this.#values);
  }
}

export async function evaluate(attempt: Attempt, plan: Plan): Promise<StageState> {
  const given = new Map(Object.entries(attempt.request.build_args));
  return new Evaluation(attempt, plan, { given, global: await globalsOf(plan, given) }).run();
}
