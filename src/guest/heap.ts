// The guest's heap is set to stay close to what is live (see start.ts). This file covers what that leaves open.

const QUIET_MS = 1000;
/** A collection costs as much as a few commands, and the first few requests leave little to collect. */
const WORK_WORTH_COLLECTING = 12;
/** Moving this many bytes leaves as much behind as one request does. */
const BYTES_PER_WORK = 32 * 1024;
/** A chunk this large shows that a transfer is under way. */
const BULK_BYTES = 32 * 1024;
const BALLAST_BYTES = 20 * 1024 * 1024;

let work = 0;
let workAtLastLook = 0;
let timer: NodeJS.Timeout | undefined;
/**
 * The heap is collected whenever it has grown by a fifth, which in a transfer would be at every chunk. This buffer
 * makes it seem larger meanwhile. It is never touched, so it takes no memory.
 */
const ballast: Buffer[] = [];

/** Counts work, in requests. Once enough of it is followed by quiet, its memory is given back. */
export function noteWork(amount = 1): void {
  work += amount;
  if (work >= WORK_WORTH_COLLECTING) timer ??= setInterval(collectIfQuiet, QUIET_MS);
}

/** Call for each chunk that is read or sent. */
export function noteBytes(bytes: number): void {
  noteWork(bytes / BYTES_PER_WORK);
  if (bytes >= BULK_BYTES && timer && ballast.length === 0) ballast.push(Buffer.allocUnsafeSlow(BALLAST_BYTES));
}

function collectIfQuiet(): void {
  if (work !== workAtLastLook) {
    workAtLastLook = work;
    return;
  }
  clearInterval(timer);
  timer = undefined;
  work = 0;
  workAtLastLook = 0;
  ballast.length = 0;
  Bun.gc(true);
}
