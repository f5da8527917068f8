import { BUNDLE_DIR, bundled, type GuestStarts, TINI } from '../protocol/paths.js';

// How this guest is started. The build writes it into the bundle, since a server also starts other releases' guests.

/** Bun would otherwise take settings from the image's root folder, and fetch a package that it missed. */
const FLAGS = ['--no-env-file', '--config=/dev/null', '--no-install'];

const VARIABLES = {
  // JavaScriptCore starts its helper threads on demand, and aborts if it cannot, as it could not under a fork bomb.
  BUN_JSC_useConcurrentJIT: '0',
  BUN_JSC_useConcurrentGC: '0',
  BUN_JSC_numberOfGCMarkers: '1',
  // The optimising compilers cost more memory than a guest could gain from them.
  BUN_JSC_useDFGJIT: '0',
  // Collect after this many bytes. The default would let old buffers fill a small box.
  BUN_JSC_gcMaxHeapSize: `${4 * 1024 * 1024}`,
  // The guest collects once after work, in idle.ts. Bun's timer would wake every box each second.
  BUN_GC_TIMER_DISABLE: '1',
  // No crash report leaves the box.
  DO_NOT_TRACK: '1',
};

const guest = [...bundled('bun'), ...FLAGS, `${BUNDLE_DIR}/guest.cjs`];
const assignments = Object.entries(VARIABLES).map(([name, value]) => `${name}=${value}`);

export const GUEST_STARTS: GuestStarts = {
  local: { command: [TINI, '--', ...guest], env: VARIABLES },
  // A pod's first process gets the image's variables, and Bun would obey many of them.
  pod: { command: [TINI, '--', ...bundled('env'), '-i', ...assignments, ...guest], env: {} },
};
