import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseReference } from './reference.js';

const digest = `sha256:${'a'.repeat(64)}`;

test.for([
  ['debian:12', 'registry-1.docker.io', 'docker.io/library/debian:12'],
  ['index.docker.io/team/app', 'registry-1.docker.io', 'docker.io/team/app:latest'],
  ['localhost:5000', 'registry-1.docker.io', 'docker.io/library/localhost:5000'],
  ['localhost/app', 'localhost', 'localhost/app:latest'],
  ['[::1]:5000/a/b__c:V1', '[::1]:5000', '[::1]:5000/a/b__c:V1'],
  [`Example.Test:443/app:1@${digest}`, 'example.test', `example.test/app@${digest}`],
])('reads %s', ([text, registry, canonical]) => {
  expect(parseReference(text)).toMatchObject({ registry, canonical });
});

test.for([
  '',
  'App',
  'app:',
  'a//b',
  'a.test/../b',
  'https://a.test/b',
  'u:p@a.test/b',
  'a@sha256:1',
  'a.test:0/b',
  'a\n',
])('refuses %j', (text) => expect(parseReference(text)).toBeUndefined());

test('whatever is accepted has one spelling, and stays within its place in a URL', () => {
  const piece = fc.constantFrom(
    'a',
    'a',
    'b1',
    'a.test/',
    'A',
    '/',
    '/',
    ':',
    ':443',
    '.',
    '..',
    '-',
    '_',
    '?',
    '%2f',
    `@${digest}`,
  );
  const property = fc.property(fc.array(piece, { maxLength: 7 }), (pieces) => {
    const reference = parseReference(pieces.join(''));
    if (!reference) return;
    expect(parseReference(reference.canonical)).toEqual(reference);
    const path = `/v2/${reference.repository}/manifests/${reference.version}`;
    expect(new URL(`https://${reference.registry}${path}`).pathname).toBe(path);
  });
  fc.assert(property, { numRuns: 5000 });
});
