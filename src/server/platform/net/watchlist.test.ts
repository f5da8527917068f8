import { setTimeout as sleep } from 'node:timers/promises';
import { pino } from 'pino';
import { expect, onTestFinished, test, vi } from 'vitest';
import { SandpenError } from '../../../api/errors.js';
import { createNotifier } from '../notifier.js';
import { createWatchlist } from './watchlist.js';

const REFUSAL = new SandpenError('unauthorized', 'Revoked.');
/** Well under the notifier's own poll, which would hide a missed change. */
const SOON = { timeout: 10_000 };

function setUp(settings = {}) {
  const stopping = new AbortController();
  onTestFinished(() => stopping.abort());
  const core = { db: {}, clock: Date, settings, log: pino({ level: 'silent' }), signal: stopping.signal } as never;
  const notifier = createNotifier(core);
  const check = vi.fn(async (): Promise<SandpenError | number | undefined> => undefined);
  const list = createWatchlist({ ...(core as object), notifier } as never, {
    name: 'test',
    topics: (id) => [id],
    check,
  });
  function open() {
    const end = vi.fn();
    return { end, close: list.watch('key', { end }) };
  }
  const checked = (times: number) => expect.poll(() => check.mock.calls.length, SOON).toBe(times);
  const ended = ({ end }: ReturnType<typeof open>) => expect.poll(() => end.mock.calls, SOON).toEqual([[REFUSAL]]);
  return { check, open, checked, ended, notify: () => notifier.notify({} as never, 'key') };
}

test('a short request costs no read, and open connections share one for each change', async () => {
  const { check, open, checked, ended, notify } = setUp();
  open().close();
  await sleep(200);
  expect(check).not.toHaveBeenCalled();
  const connections = [open(), open()];
  await checked(1);
  await sleep(600);
  await notify();
  await checked(2);
  check.mockResolvedValue(REFUSAL);
  await notify();
  for (const connection of connections) await ended(connection);
  await checked(3);
});

test('a change that races with an admission, or with a read, still ends the connection', async () => {
  const { check, open, ended } = setUp();
  const late: ReturnType<typeof open>[] = [];
  check.mockResolvedValue(REFUSAL).mockImplementationOnce(async () => {
    late.push(open());
    return REFUSAL;
  });
  await ended(open());
  await Promise.all([...late, open()].map(ended));
});

test('a read that fails is tried again, and an expiry needs no notification', async () => {
  const { check, open, ended } = setUp();
  check.mockRejectedValueOnce(new Error('The database is away.')).mockImplementationOnce(async () => Date.now() + 50);
  check.mockResolvedValue(REFUSAL);
  await ended(open());
});

test('a server that cannot listen to the database polls', async () => {
  const { check, open, checked, ended } = setUp({ 'database-url': 'postgres:///none?host=/nonexistent' });
  const connection = open();
  await checked(1);
  check.mockResolvedValue(REFUSAL);
  await ended(connection);
});
