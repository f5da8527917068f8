import { expect, test } from 'vitest';
import { goodStepHint, rulesHint, rulesIn } from './build-hints.js';

test('a hint gives its rules as a shell takes them, and they can be read back', () => {
  const rules = ['@npm', '*.example.com', 'GET example.org/a'];
  expect(rulesHint(rules)).toMatch(/ with --allow @npm --allow '\*\.example\.com' --allow 'GET example\.org\/a'$/);
  expect(rulesHint(['example.com/a;v=1&b'])).toMatch(/--allow 'example.com\/a;v=1&b'$/);
  expect([rulesIn(rulesHint(rules)), rulesIn(goodStepHint('y1'))]).toEqual([rules, []]);
});
