const QUIET_MS = 1000;
/** A collection costs as much as a few commands, and the first few requests leave little to collect. */
const WORK_WORTH_COLLECTING = 12;

/** Moving this many bytes leaves as much behind as one request does. */
export const BYTES_PER_WORK = 32 * 1024;

let work = 0;
let workAtLastLook = 0;
let timer: NodeJS.Timeout | undefined;

/** Counts work, in requests. Once enough of it is followed by quiet, its memory is given back. */
export function noteWork(amount = 1): void {
  work += amount;
  if (work >= WORK_WORTH_COLLECTING) timer ??= setInterval(collectIfQuiet, QUIET_MS);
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
  Bun.gc(true);
}
