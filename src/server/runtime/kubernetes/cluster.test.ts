import { ApiException } from '@kubernetes/client-node';
import { expect, test } from 'vitest';
import { retryWhileBusy } from './cluster.js';

const refusal = (code: number, reason: string) =>
  new ApiException(code, 'refused', JSON.stringify({ kind: 'Status', code, reason, message: reason }), {});

function after(...refusals: Error[]) {
  const send = () => (refusals.length > 0 ? Promise.reject(refusals.shift()) : Promise.resolve('made'));
  return retryWhileBusy(send, new AbortController().signal);
}

test('a busy API server is asked again, but not for ever, and a taken name is final', async () => {
  const conflict = refusal(409, 'Conflict');
  expect(await after(conflict, refusal(429, 'TooManyRequests'))).toBe('made');
  await expect(after(...Array(100).fill(conflict))).rejects.toMatchObject({ code: 'box_failed', hint: 'Try again.' });
  await expect(after(refusal(409, 'AlreadyExists'))).rejects.toMatchObject({ code: 'already_exists' });
});
