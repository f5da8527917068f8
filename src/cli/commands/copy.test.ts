import { expect, test } from 'vitest';
import { splitRemote } from './copy.js';

test.each([
  ['web:/a:b', 'linux', { name: 'web', path: '/a:b' }],
  ['web:', 'linux', { name: 'web', path: '.' }],
  [':file', 'linux', { name: '', path: 'file' }],
  ['c:/file', 'linux', { name: 'c', path: '/file' }],
  ['./a:b', 'linux', undefined],
  ['C:\\Users', 'win32', undefined],
])('%s on %s', (text, platform, expected) => expect(splitRemote(text, platform)).toEqual(expected));
