import type { Duplex } from 'node:stream';

/** Joins two sockets. An end passes on as an end, so each side may go on reading; a break closes both. */
export function splice(one: Duplex, other: Duplex): void {
  for (const [from, to] of [
    [one, other],
    [other, one],
  ] as const) {
    from.allowHalfOpen = true;
    from.on('error', () => {}).pipe(to);
    const closed = () => (from.readableEnded && from.writableFinished ? to.end() : to.destroy());
    if (from.destroyed) closed();
    else from.once('close', closed);
  }
}

/** Reads one line, and leaves the socket paused just after it. Returns nothing if it closes or exceeds `maxBytes` first. */
export function readLine(socket: Duplex, maxBytes = 1024): Promise<string | undefined> {
  return new Promise((resolve) => {
    let seen = Buffer.alloc(0);
    function finish(line?: string): void {
      socket.off('readable', read).off('close', giveUp).off('end', giveUp);
      resolve(line);
    }
    const giveUp = () => finish();
    function read(): void {
      for (let chunk = socket.read(); chunk !== null; chunk = socket.read()) {
        seen = Buffer.concat([seen, chunk]);
        const end = seen.indexOf('\n');
        if (end >= 0 && end <= maxBytes) {
          finish(seen.toString('utf8', 0, end));
          if (end + 1 < seen.length) socket.unshift(seen.subarray(end + 1));
          return;
        }
        if (seen.length <= maxBytes) continue;
        giveUp();
        return;
      }
    }
    if (socket.destroyed) giveUp();
    else socket.on('readable', read).on('close', giveUp).on('end', giveUp);
  });
}
