import { expect, test } from 'vitest';
import { deathOf, delayOf, obstacleOf } from './status.js';

const box = (state: object) => ({ containerStatuses: [{ name: 'box', image: 'debian:12', state }] });
const sidecar = (state: object) => ({ initContainerStatuses: [{ name: 'sidecar', image: 'sandpen:1', state }] });
const disrupted = { conditions: [{ type: 'DisruptionTarget', status: 'True', message: 'preempted' }] };
const deleting = { deletionTimestamp: new Date() };

test.each([
  [{ status: { phase: 'Running', ...sidecar({ terminated: { exitCode: 0 } }), ...box({ running: {} }) } }, undefined],
  // An eviction may yet be called off.
  [{ status: { phase: 'Running', ...disrupted } }, undefined],
  [{ metadata: deleting, status: disrupted }, 'Its pod was evicted: preempted.'],
  [
    { status: { phase: 'Failed', reason: 'Evicted', message: 'Low on memory. ' } },
    'Its pod was evicted: Low on memory.',
  ],
  [{ status: { phase: 'Failed', reason: 'OutOfcpu' } }, 'Its pod failed: OutOfcpu.'],
  [{ metadata: deleting, status: box({ terminated: { exitCode: 143 } }) }, 'Its pod was deleted.'],
  [{ status: box({ terminated: { exitCode: 137, reason: 'OOMKilled' } }) }, 'Its pod ran out of memory.'],
  [{ status: box({ terminated: { exitCode: 0, message: 'a\n\x1bb\0' } }) }, 'Its guest exited with 0: a b.'],
  [{ status: sidecar({ terminated: { exitCode: 1 } }) }, 'Its sidecar exited with 1.'],
  // The init container of a pod that 0.1.0 started.
  [
    { status: { initContainerStatuses: [{ name: 'porter', state: { terminated: { exitCode: 1 } } }] } },
    'Its porter exited with 1.',
  ],
])('the death of %j is %s', (pod, words) => {
  expect(deathOf(pod)).toBe(words);
});

test('a node that refuses a pod for want of room is full', () => {
  expect(obstacleOf({ status: { phase: 'Failed', reason: 'OutOfpods' } }).code).toBe('host_full');
});

test('an image that cannot be pulled ends the wait, and one that is on its way does not', () => {
  expect(obstacleOf({ status: sidecar({ waiting: { reason: 'ImagePullBackOff' } }) }).message).toContain('sandpen:1');
  expect(obstacleOf({ status: box({ waiting: { reason: 'PodInitializing' } }) })).toBeUndefined();
});

test.each([
  ['pull QPS exceeded', false],
  ['unexpected status code https://registry.example.com/v2/a/manifests/1: 429 Too Many Requests', false],
  ['unexpected status from HEAD request: 503 Service Unavailable', false],
  ['Back-off pulling image "debian:12"', false],
  ['Back-off pulling image "a:500": ErrImagePull: registry.example.com/a:500: not found', true],
  ['pull access denied, repository does not exist or may require authorization', true],
])('a pull that failed with %j ends the wait: %s', (message, ends) => {
  expect(obstacleOf({ status: box({ waiting: { reason: 'ErrImagePull', message } }) }) !== undefined).toBe(ends);
});

test('a pod that is late is told from one that the server cannot reach', () => {
  const placed = { metadata: { namespace: 'boxes', name: 'i1' }, spec: { nodeName: 'node', containers: [] } };
  const waiting = box({ waiting: { reason: 'PodInitializing' } });
  expect(delayOf({ ...placed, status: waiting }).hint).toBe('See why: kubectl -n boxes events --for pod/i1');
  for (const status of [box({ running: {} }), { ...waiting, ...sidecar({ running: {} }) }])
    expect(delayOf({ ...placed, status }).hint).toContain('NetworkPolicy');
});
