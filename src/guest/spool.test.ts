import fc from 'fast-check';
import { expect, test } from 'vitest';
import { memoryRing } from './ring.js';
import { Spool } from './spool.js';

const writes = fc.array(fc.tuple(fc.constantFrom('stdout', 'stderr'), fc.uint8Array({ maxLength: 40 })), {
  maxLength: 40,
});

const fullDisk = () => {
  throw new Error('ENOSPC');
};

test.each([
  ['room', () => memoryRing(128), 1000],
  ['few switches', () => memoryRing(128), 4],
  ['a full disk', fullDisk, 1000],
])('with %s, every byte that is kept reads back at its offset, in its stream', (_, spill, maxSwitches) => {
  fc.assert(
    fc.property(writes, fc.integer({ min: 1, max: 50 }), (written, size) => {
      const spool = new Spool({ memoryBytes: 48, spill, maxSwitches });
      for (const [stream, bytes] of written) spool.append(stream, bytes);
      const all = written.flatMap(([stream, bytes]) => [...bytes].map((byte) => [stream, byte]));

      const read = [];
      while (spool.start + read.length < spool.end) {
        const { kind, data } = spool.read(spool.start + read.length, size);
        read.push(...[...data].map((byte) => [kind, byte]));
      }
      expect([spool.end, read]).toEqual([all.length, all.slice(spool.start)]);
      if (spill !== fullDisk && maxSwitches > written.length) expect(read).toHaveLength(Math.min(all.length, 128));
    }),
  );
});
