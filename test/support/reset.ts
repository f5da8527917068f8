import { afterAll, vi } from 'vitest';

// A worker runs one file after another, so none may leave its stubs to the next.
afterAll(() => {
  vi.useRealTimers();
  vi.unstubAllEnvs();
  vi.unstubAllGlobals();
  vi.restoreAllMocks();
});
