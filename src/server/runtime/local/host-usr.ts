import { readFileSync } from 'node:fs';
import type { Step } from './enter.js';
import { type IdMap, usrMap } from './id-map.js';

// A box's root owns its /usr, and under an ordinary user a box's `user` is the operator. Neither may read what the host
// keeps from its other users. So /usr is seen through an overlay that was mounted with an id that owns nothing: the
// kernel checks every access against that id too, whenever the file appeared or its mode changed.

/** No account has it, since it is -1 in 16 bits. An ordinary user's namespace maps it to a subordinate id. */
const UNPRIVILEGED_ID = 65_535;

/** An overlay with no upper layer needs two lower ones. */
function publicView(stage: string, source: string, target: string): Step[] {
  return [
    ['folder', `${stage}/empty`],
    ['folder', target],
    ['overlay_as', UNPRIVILEGED_ID, target, `lowerdir=${stage}/empty:${source}`],
  ];
}

/** The public files of the host's /usr, with the box's ids in place of the host's. Only root can mount it. */
export function mountIdmappedUsr(stage: string, ids: IdMap, target: string): Step[] {
  return [
    ['folder', `${stage}/idmapped`],
    ['bind_idmapped', '/usr', `${stage}/idmapped`, usrMap(ids)],
    ...publicView(stage, `${stage}/idmapped`, target),
  ];
}

/** The public files of the host's /usr, read-only, at `usr` on the open stage. */
export function mountPublicUsr(stage: string, ids: IdMap): Step[] {
  const target = `${stage}/usr`;
  if (!ids.operator || !hasMountsInUsr()) return publicView(stage, '/usr', target);
  // The kernel refuses an ordinary user an overlay that would uncover a mount point. This shows what that user can read.
  return [
    ['folder', target],
    ['bind_read_only', '/usr', target],
  ];
}

function hasMountsInUsr(): boolean {
  return /^(\S+ ){4}\/usr\//m.test(readFileSync('/proc/self/mountinfo', 'latin1'));
}
