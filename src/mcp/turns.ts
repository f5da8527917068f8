/** Runs the work of one subject a piece at a time, since a model may make several calls at once. */
export type InTurn = <Result>(subject: string, work: () => Promise<Result>) => Promise<Result>;

export function createKeyedMutex(): InTurn {
  const last = new Map<string, Promise<unknown>>();
  return async (subject, work) => {
    const mine = Promise.resolve(last.get(subject)).then(work, work);
    last.set(subject, mine);
    try {
      return await mine;
    } finally {
      if (last.get(subject) === mine) last.delete(subject);
    }
  };
}
