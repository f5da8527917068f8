import { expect, test } from 'vitest';
import { z } from 'zod';
import { LIMITS } from '../../../../api/limits.js';
import { parseDocument } from './documents.js';

test('a document may be as long as a devcontainer.json', () => {
  const parse = (bytes: number) => parseDocument(z.object({}), '{}'.padEnd(bytes), 'The label');
  expect(parse(LIMITS.dockerfileBytes)).toEqual({});
  expect(() => parse(LIMITS.dockerfileBytes + 1)).toThrow('The label is over 256K');
});
