const SLICE_MS = 2;

/**
 * Work on many files uses blocking calls, since a trip to the thread pool costs several times what the call does.
 * It awaits the function that this returns between its steps, which lets other work in every few milliseconds.
 */
export function createPacer(): () => Promise<void> | undefined {
  let sliceStart = Date.now();
  return () => {
    // The clock may be set back.
    if (Math.abs(Date.now() - sliceStart) < SLICE_MS) return undefined;
    return new Promise((resolve) => {
      setImmediate(() => {
        sliceStart = Date.now();
        resolve();
      });
    });
  };
}
