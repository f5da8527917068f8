import { randomBytes } from 'node:crypto';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { DiskQuota, fileRing, memoryRing, type Ring } from './ring.js';
import { Spool } from './spool.js';

const writes = fc.array(fc.tuple(fc.constantFrom('stdout', 'stderr'), fc.uint8Array({ maxLength: 40 })), {
  maxLength: 60,
  size: 'max',
});
const readSize = fc.integer({ min: 1, max: 50 });
/** How many bytes the disk takes before it fails. With -1, the file cannot be made. */
const diskRoom = fc.oneof(fc.constant(-1), fc.nat(800));

/** The write that fails stores its first part, as on a real disk. */
function failingRing(room: number): Ring {
  if (room < 0) throw new Error('ENOSPC');
  const ring = memoryRing(128);
  let left = room;
  function write(position: number, bytes: Uint8Array) {
    ring.write(position, bytes.subarray(0, left));
    left -= bytes.length;
    if (left < 0) throw new Error('ENOSPC');
  }
  return { ...ring, write };
}

const spoolOn = (room: number, maxSwitches = 1000) =>
  new Spool({ memoryBytes: 48, spill: () => failingRing(room), fallbackBytes: 96, maxSwitches });
const tagged = (stream: string, bytes: Uint8Array) => [...bytes].map((byte) => `${stream} ${byte}`);

test.each([
  ['room', fc.constant(Infinity), 1000],
  ['few switches', fc.constant(Infinity), 4],
  ['a disk that fills', diskRoom, 1000],
])('with %s, every byte that is kept reads back at its offset, in its stream', (_, rooms, maxSwitches) => {
  fc.assert(
    fc.property(writes, readSize, rooms, (written, size, room) => {
      const spool = spoolOn(room, maxSwitches);
      for (const [stream, bytes] of written) spool.append(stream, bytes);
      const all = written.flatMap(([stream, bytes]) => tagged(stream, bytes));

      const read = [];
      while (spool.start + read.length < spool.end) {
        const { kind, data } = spool.read(spool.start + read.length, size);
        read.push(...tagged(kind, data));
      }
      expect([spool.end, read]).toEqual([all.length, all.slice(spool.start)]);
      if (room === Infinity && maxSwitches > written.length) expect(read).toHaveLength(Math.min(all.length, 128));
    }),
  );
});

test('wherever the disk fails, a writer that heeds back-pressure costs the slowest reader no byte', () => {
  fc.assert(
    fc.property(writes, readSize, diskRoom, (written, size, room) => {
      const spool = spoolOn(room);
      const read = [];
      function readMore() {
        expect(spool.start).toBeLessThanOrEqual(read.length);
        const { kind, data } = spool.read(read.length, size);
        read.push(...tagged(kind, data));
      }
      for (const [stream, bytes] of written) {
        spool.append(stream, bytes);
        while (spool.lag(read.length) > 1) readMore();
      }
      while (read.length < spool.end) readMore();
      expect(read).toEqual(written.flatMap(([stream, bytes]) => tagged(stream, bytes)));
    }),
  );
});

test('spool files share one quota, and take back the space of one that can be spared', () => {
  const spare: Ring[] = [];
  const quota = new DiskQuota(100, () => spare.splice(0).map((ring) => ring.close()).length > 0);
  const open = () => fileRing(join(tmpdir(), `sandpen-ring-${randomBytes(8).toString('hex')}`), 80, quota);
  const first = open();
  const second = open();
  first.write(0, Buffer.alloc(80));
  first.write(0, Buffer.alloc(80));
  second.write(0, Buffer.alloc(20));
  expect(() => second.write(20, Buffer.from('x'))).toThrow('limit');
  spare.push(first);
  second.write(20, Buffer.from('x'));
  expect(`${second.read(20, 1)}`).toBe('x');
  second.close();
});

test('closing a memory ring, even an empty one, leaves what was read from it intact', () => {
  memoryRing(8).close();
  const ring = memoryRing(8);
  ring.write(0, Buffer.from('abc'));
  const read = ring.read(0, 3);
  ring.close();
  expect([`${read}`, ring.memoryBytes]).toEqual(['abc', 0]);
});
