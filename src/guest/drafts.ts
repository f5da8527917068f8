import { readdirSync, readlinkSync, symlinkSync, unlinkSync } from 'node:fs';
import { basename } from 'node:path';
import { noteTemporaries, purposeOfTemporary } from '../protocol/place.js';

// A box can stop, die or be forked while a file is half written. So a link in `/`, which is on the same disk, points
// at each temporary file for as long as that exists. The link has a temporary name too, so watchers skip it.

const SUFFIX = '_note';

/** Neither a full disk nor a box that has tampered with the notes may fail a write, or a start. */
function tryTo(work: () => void): void {
  try {
    work();
  } catch {
    // At worst, a temporary file stays.
  }
}

/** Removes what an earlier start left half written, and keeps notes for the next. */
export function sweepDrafts(): void {
  for (const name of readdirSync('/').filter((each) => each.endsWith(SUFFIX) && purposeOfTemporary(each))) {
    tryTo(() => {
      const temporary = readlinkSync(`/${name}`);
      if (`${basename(temporary)}${SUFFIX}` === name) tryTo(() => unlinkSync(temporary));
      unlinkSync(`/${name}`);
    });
  }
  noteTemporaries((temporary) => {
    const note = `/${basename(temporary)}${SUFFIX}`;
    tryTo(() => symlinkSync(temporary, note));
    return () => tryTo(() => unlinkSync(note));
  });
}
