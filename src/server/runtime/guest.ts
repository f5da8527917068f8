import { BUNDLE_DIR, bundled, TINI } from '../../protocol/paths.js';

// What every driver gives a box's first process.

export const GUEST_COMMAND = [TINI, '--', ...bundled('node'), '--v8-pool-size=1', `${BUNDLE_DIR}/guest.cjs`];

/** Enough for sudo and package managers. */
export const CAPABILITIES =
  'CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID SETPCAP SETFCAP NET_BIND_SERVICE SYS_CHROOT'.split(' ');
