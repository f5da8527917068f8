import { expect, test } from 'vitest';
import { append, type Piece, startingAt } from './transcript.js';

const text = (offset: number, length: number): Piece => ({ offset, stream: 'stdout', text: 'x'.repeat(length) });

test('gaps stay between the texts around them, and neighbours are joined', () => {
  const pieces = [text(0, 1), text(1, 1), { offset: 2, missing: 5 }, { offset: 7, missing: 3 }, text(10, 1)];
  expect(pieces.reduce(append, startingAt(0)).pieces).toEqual([text(0, 2), { offset: 2, missing: 8 }, text(10, 1)]);
});

test('a gap is still counted once the view has left it out', () => {
  const later = [0, 1, 2].map((at) => text(10 + at * 400_000, 400_000));
  const transcript = [text(0, 1), { offset: 1, missing: 9 }, ...later].reduce(append, startingAt(0));
  expect(transcript).toMatchObject({ cut: true, missingEarlier: 9 });
  expect(transcript.pieces.map(({ offset }) => offset)).toEqual([400_010, 800_010]);
});
