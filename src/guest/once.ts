/** A retry can arrive after its first attempt has ended, but not this many requests later. */
const REMEMBERED_TOKENS = 1024;

type Once<Result> = (token: string | undefined, work: () => Promise<Result>) => Promise<Result>;

/** A request whose token has been seen gets the first one's result. One that failed may be tried again. */
export function createOnce<Result>(): Once<Result> {
  const results = new Map<string, Promise<Result>>();
  return (token, work) => {
    if (token === undefined) return work();
    const known = results.get(token);
    if (known) return known;

    const result = work();
    result.catch(() => results.delete(token));
    results.set(token, result);
    const [oldest = ''] = results.keys();
    if (results.size > REMEMBERED_TOKENS) results.delete(oldest);
    return result;
  };
}
