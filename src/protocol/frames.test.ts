import fc from 'fast-check';
import { expect, test } from 'vitest';
import { concat, encodeMessage, FrameDecoder, frameHeader, MAX_MESSAGE_BYTES } from './frames.js';

const frame = fc.oneof(
  fc.record({ kind: fc.constantFrom('stdout', 'stderr'), data: fc.uint8Array({ maxLength: 300 }) }),
  fc.record({
    kind: fc.constant('message'),
    message: fc.dictionary(fc.constantFrom('a', 'b'), fc.string({ unit: 'grapheme' })),
  }),
);

/** Data may arrive in other pieces than it was sent in. */
const byByte = (frames) =>
  frames.flatMap((each) =>
    each.data ? [...each.data].map((byte) => [each.kind, byte]) : [JSON.stringify(each.message)],
  );

test('frames come out as they went in, however the stream is cut', () => {
  fc.assert(
    fc.property(fc.array(frame), fc.integer({ min: 1, max: 40 }), (frames, size) => {
      const bytes = concat(
        frames.flatMap((each) =>
          'data' in each ? [frameHeader(each.kind, each.data.length), each.data] : [encodeMessage(each.message)],
        ),
      );
      const [decoder, decoded] = [new FrameDecoder(), []];
      for (let at = 0; at < bytes.length; at += size) decoded.push(...decoder.push(bytes.subarray(at, at + size)));
      expect(byByte(decoded)).toEqual(byByte(frames));
    }),
  );
});

test('an unknown kind and an overlong message are refused at their header', () => {
  expect(() => [...new FrameDecoder().push(Uint8Array.of(9, 0, 0, 0, 0))]).toThrow('Unknown frame kind');
  expect(() => [...new FrameDecoder().push(frameHeader('message', MAX_MESSAGE_BYTES + 1))]).toThrow('too long');
});
