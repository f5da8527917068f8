import { pino } from 'pino';
import { expect, onTestFinished, test, vi } from 'vitest';
import { createProbe } from './probe.js';

vi.mock('../../platform/util/async.js', async (original) => ({
  ...(await original<object>()),
  pause: (ms: number) => new Promise((resolve) => setTimeout(resolve, ms)),
}));

function withFakeTime() {
  vi.useFakeTimers({ toFake: ['setTimeout'] });
  onTestFinished(() => void vi.useRealTimers());
}

test('only a trial that comes to an end changes whether boxes may start', async () => {
  withFakeTime();
  const [passed, leaked, broke] = [{ leak: undefined }, { leak: 'a pod' }, new Error('No node.')];
  const outcomes = [broke, passed, broke, leaked, broke, passed];
  const core = { settings: { 'kubernetes-network-policy': 'required' }, log: pino({ enabled: false }), signal: {} };
  const probe = createProbe(core, async () => {
    const outcome = outcomes.shift();
    if (outcome instanceof Error) throw outcome;
    return outcome;
  });
  await probe.run();
  const leak = 'does not enforce';
  for (const expected of ['checked, which failed. No node.', 'starts', 'starts', leak, leak, 'starts']) {
    const verdict = await probe.requireConfinement().catch(({ message }) => message);
    expect(verdict ?? 'starts').toContain(expected);
    await vi.advanceTimersToNextTimerAsync();
  }
});
