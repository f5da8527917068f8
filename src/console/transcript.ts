import { LIMITS } from '../api/limits.js';

/** About how much a view shows. A whole tail follows a gap, and this leaves room for what came before it. */
const KEPT = 2 * LIMITS.tailBytes;

/** Text from one stream, or a gap of `missing` bytes. */
export type Piece = { offset: number } & ({ stream: 'stdout' | 'stderr'; text: string } | { missing: number });

export interface Transcript {
  pieces: Piece[];
  /** Where the next reading starts. */
  offset: number;
  /** The view has left out the start. */
  cut: boolean;
  /** The bytes of the gaps in that start. */
  missingEarlier: number;
  ended: boolean;
}

export function startingAt(offset: number): Transcript {
  return { pieces: [], offset, cut: offset > 0, missingEarlier: 0, ended: false };
}

/** A gap counts for its notice, so that no number of gaps can outgrow the bound. */
const lengthOf = (piece: Piece) => ('text' in piece ? piece.text.length : 40);

function joined(last: Piece, next: Piece): Piece | undefined {
  if ('missing' in last && 'missing' in next) return { ...last, missing: last.missing + next.missing };
  if ('text' in last && 'text' in next && last.stream === next.stream && last.text.length < KEPT / 8)
    return { ...last, text: last.text + next.text };
  return undefined;
}

/** Adds a piece at the end, and keeps only the end. */
export function append(transcript: Transcript, piece: Piece): Transcript {
  const last = transcript.pieces.at(-1);
  const both = last && joined(last, piece);
  const pieces = both ? transcript.pieces.with(-1, both) : [...transcript.pieces, piece];
  let length = 0;
  const first = pieces.findLastIndex((each) => {
    length += lengthOf(each);
    return length > KEPT;
  });
  if (first <= 0) return { ...transcript, pieces };
  const missingEarlier = pieces
    .slice(0, first)
    .reduce((sum, each) => sum + ('missing' in each ? each.missing : 0), transcript.missingEarlier);
  return { ...transcript, pieces: pieces.slice(first), cut: true, missingEarlier };
}
