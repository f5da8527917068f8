import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Input } from './input.js';

async function* framesOf(data: Uint8Array) {
  for (let at = 0; at < data.length; at += 3) yield { kind: 'stdout' as const, data: data.subarray(at, at + 3) };
}

test('bytes that are sent again are written once, and a gap is refused', async () => {
  const text = Uint8Array.from({ length: 60 }, (_, index) => index);
  await fc.assert(
    fc.asyncProperty(fc.array(fc.tuple(fc.nat(30), fc.nat(20))), async (sends) => {
      const written: number[] = [];
      const input = new Input({ write: async (bytes) => written.push(...bytes) > 0, closeInput: async () => {} });
      let reached = 0;
      for (const [offset, length] of sends) {
        const writing = input.write(framesOf(text.subarray(offset, offset + length)), '', offset);
        if (offset > reached) await expect(writing).rejects.toThrow('gap');
        else reached = await writing.then(() => Math.max(reached, offset + length));
      }
      expect(written).toEqual([...text.subarray(0, reached)]);
    }),
  );
});
