import type { runRoutes } from '../../../api/runs.js';
import type { skillRoutes } from '../../../api/skills.js';
import type { HandlersOf } from '../../platform/calls.js';
import type { SkillContext } from './context.js';
import { createDependencies } from './dependencies.js';
import { skillHandlers } from './routes.js';
import { createPerform } from './runs/perform.js';
import { createRunQueue } from './runs/queue.js';
import { runHandlers } from './runs/routes.js';

export interface Skills {
  handlers: HandlersOf<typeof skillRoutes & typeof runRoutes>;
  run(): void;
}

export function createSkills(context: SkillContext): Skills {
  const dependencies = createDependencies(context);
  return {
    handlers: { ...skillHandlers(context, dependencies), ...runHandlers(context) },
    run: createRunQueue(context, createPerform(context, dependencies)),
  };
}
