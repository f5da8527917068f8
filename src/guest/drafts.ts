import { readdirSync, readlinkSync, symlinkSync, unlinkSync } from 'node:fs';
import { basename } from 'node:path';
import { attempt } from '../protocol/attempt.js';
import { noteTemporaries, purposeOfTemporary } from '../protocol/place.js';

// A box can stop, die or be forked while a file is half written. So a link in `/`, which is on the same disk, points
// at each temporary file for as long as that exists. The link has a temporary name too, so watchers skip it.
// Errors are ignored: a full disk or a tampered link must not fail a write or a start. At worst, a temporary file stays.

const SUFFIX = '_note';
let isSwept = false;

/** Removes what an earlier start left half written, and keeps notes for the next. Only the first call does anything. */
export function sweepDrafts(): void {
  if (isSwept) return;
  isSwept = true;
  for (const name of readdirSync('/').filter((each) => each.endsWith(SUFFIX) && purposeOfTemporary(each))) {
    attempt(() => {
      const temporary = readlinkSync(`/${name}`);
      if (`${basename(temporary)}${SUFFIX}` === name) attempt(() => unlinkSync(temporary));
      unlinkSync(`/${name}`);
    });
  }
  noteTemporaries((temporary) => {
    const note = `/${basename(temporary)}${SUFFIX}`;
    attempt(() => symlinkSync(temporary, note));
    return () => attempt(() => unlinkSync(note));
  });
}
