import { createPacer } from '../../../../protocol/pace.js';
import type { Database } from '../../../platform/database/schema.js';
import type { ImageConfig } from '../../../resources/images/config.js';
import { findImage, isHostImage } from '../../../resources/images/rows.js';
import { Archive } from '../plan/archive.js';
import { globalsOf } from '../plan/globals.js';
import { type Plan, placing, SCRATCH, type Step } from '../plan/index.js';
import { expand, type Scope, type Word } from '../plan/words.js';

const EVERYTHING = ['.'];

function sourcesOf(step: Step): Word[] {
  if (step.op === 'onbuild') return [EVERYTHING];
  if (step.op === 'copy') return step.from instanceof Archive ? step.sources : [];
  const mounts = (step.op === 'run' && step.mounts) || [];
  const bound = mounts.flatMap((mount) =>
    mount.type === 'bind' && mount.from instanceof Archive ? [mount.source] : [],
  );
  // A mount's source is no pattern.
  return bound.map((word) => word.map((part) => (typeof part === 'string' ? part.replace(/[*?[]/g, '[$&]') : part)));
}

/** Whether a base may have an ONBUILD. Of an image that is not here yet, that cannot be told. */
async function mayTrigger(db: Database, org_id: string, plan: Plan, given: Scope): Promise<boolean> {
  const global = await globalsOf(plan, given);
  const pace = createPacer();
  for (const { base, origin } of plan.stages) {
    await pace();
    const name = 'image' in base ? placing(origin, () => expand(base.image, global)) : SCRATCH;
    if (name === SCRATCH || isHostImage(name) || plan.stages.some((stage) => stage.name === name.toLowerCase()))
      continue;
    const config: ImageConfig | null = JSON.parse((await findImage(db, org_id, name))?.config ?? 'null');
    if (!config || config.OnBuild?.length) return true;
  }
  return false;
}

/** Patterns for all that a plan may read of its context, so that a client need send no more. */
export async function contextSources(db: Database, org_id: string, plan: Plan, given: Scope): Promise<string[]> {
  const words = plan.stages.flatMap(({ steps }) => steps.flatMap(sourcesOf));
  const hasVariables = words.flat().some((part) => typeof part !== 'string');
  if (hasVariables || (await mayTrigger(db, org_id, plan, given))) return EVERYTHING;
  return [...new Set(words.map((word) => word.join('')))].filter((source) => !source.includes('://'));
}
