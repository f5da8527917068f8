import { expect, test } from 'vitest';
import { nameForPuller } from './named.js';

const puller = { defaultImage: 'example.com/sandpen:1', open: ['python:3.13', 'example.com/boxes/*'] };
const name = (ref: string, scopes = ['boxes:write']) => nameForPuller(puller, { scopes }, ref);

test('any key may name the default image and the open ones, however it spells them', () => {
  expect(name('host')).toBe(puller.defaultImage);
  for (const ref of [puller.defaultImage, 'docker.io/library/python:3.13', 'example.com/boxes/a/b:2'])
    expect(name(ref)).toBe(ref);
});

test('other images need environments:write', () => {
  for (const ref of ['python:3.12', 'example.com/boxes-of-others/a', 'example.com.example.org/boxes/a']) {
    expect(() => name(ref)).toThrow('may not');
    expect(name(ref, ['environments:write'])).toBe(ref);
  }
  expect(() => name('example.com/boxes/../secret')).toThrow("is not an image's name");
});
