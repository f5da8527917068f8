import { expect, test, vi } from 'vitest';
import { LIMITS } from '../../api/limits.js';
import { requireRoomForIgnored, requireRoomInBase, requireRoomInPlan } from './capacity.js';

const version = { mode: 'file', size: 0, hash: '0'.repeat(64) };
const edit = (before, after) => ({ path: 'a', before, after });
const [added, modified, deleted] = [edit(null, version), edit(version, version), edit(version, null)];
const baseOf = (files: number) => vi.fn().mockResolvedValue({ files: Array(files) });

test('a base may grow to its limit, and no further', async () => {
  await requireRoomInBase([added, added, deleted], baseOf(LIMITS.baseFiles - 1), '');
  await expect(requireRoomInBase([added, added], baseOf(LIMITS.baseFiles - 1), '')).rejects.toThrow('would share over');
});

test('a base that does not grow is not read, and takes as many edits as files', async () => {
  const readBase = baseOf(LIMITS.baseFiles);
  const edits = Array(LIMITS.baseFiles).fill(modified);
  await requireRoomInBase(edits, readBase, '');
  await expect(requireRoomInBase([...edits, deleted], readBase, '')).rejects.toThrow('files have changed');
  expect(readBase).not.toHaveBeenCalled();
});

test.each([
  ['ignored', Array(LIMITS.baseFiles).fill('a'), ['b'], 'one by one'],
  ['left_out', Array(LIMITS.baseFiles).fill('a'), ['b'], 'one by one'],
  ['rules', 'é'.repeat(LIMITS.ignoreRuleBytes / 2), 'b', 'ignore rules'],
])('`%s` may be as long as its limit, and no longer', (field, most, more, message) => {
  const check = (value) => requireRoomForIgnored({ ignored: [], left_out: [], rules: '', [field]: value });
  check(most);
  expect(() => check(most.concat(more))).toThrow(message);
});

test('a plan may be as long as the server reads, and no longer', () => {
  const room = LIMITS.planBytes - JSON.stringify({ edits: [], ignored: [''] }).length;
  const check = (last: string) => requireRoomInPlan({ edits: [], ignored: [last.padStart(room, 'a')] });
  check('a');
  expect(() => check('é')).toThrow('Nothing was written');
});

test('a plan that no string can hold gets the same refusal', { tags: ['slow'] }, () => {
  const ignored = Array(LIMITS.baseFiles).fill('d'.repeat(4000));
  expect(() => requireRoomInPlan({ edits: [], ignored })).toThrow('Nothing was written');
});
