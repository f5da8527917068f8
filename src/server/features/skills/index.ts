import type { runRoutes } from '../../../api/runs.js';
import type { skillRoutes } from '../../../api/skills.js';
import type { HandlersOf } from '../../platform/calls.js';
import type { SkillContext } from './context.js';
import { createDependencies } from './dependencies.js';
import { skillHandlers } from './routes.js';
import { createPerform } from './runs/perform.js';
import { createRunQueue, type RunQueue } from './runs/queue.js';
import { runHandlers } from './runs/routes.js';

export interface Skills extends Pick<RunQueue, 'run'> {
  handlers: HandlersOf<typeof skillRoutes & typeof runRoutes>;
}

export function createSkills(context: SkillContext): Skills {
  const dependencies = createDependencies(context);
  const queue = createRunQueue(context, createPerform(context, dependencies));
  return {
    handlers: { ...skillHandlers(context, dependencies), ...runHandlers(context, queue) },

    run: queue.run,
  };
}
