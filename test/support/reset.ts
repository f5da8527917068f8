import { afterAll, vi } from 'vitest';

const variables = { ...process.env };

// A worker runs one file after another, so none may leave its stubs or variables to the next.
afterAll(() => {
  vi.useRealTimers();
  vi.unstubAllEnvs();
  vi.unstubAllGlobals();
  vi.restoreAllMocks();
  for (const name of Object.keys(process.env)) if (!(name in variables)) delete process.env[name];
  Object.assign(process.env, variables);
});
