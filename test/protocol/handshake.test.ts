import { randomUUID } from 'node:crypto';
import { Duplex } from 'node:stream';
import { expect, test } from 'vitest';
import { SandpenError } from '../../src/api/errors.js';
import { guestReplies } from '../../src/protocol/guest.js';
import { Guest } from '../../src/server/sandbox/boxes/guest-client.js';
import { message } from './wire.js';

const { signal } = new AbortController();
const EXCLUSIVE = { path: '/file', exclusive: true };
const UNKNOWN = { error: { code: 'wrong_state', message: 'It cannot do hello.', hint: 'Restart it.' } };

/** One start of a box. Its guest gives `helloReplies` in turn, where null hangs up, and `done` to all else. */
function startWith(...helloReplies: (object | null)[]) {
  const received: string[] = [];
  const dial = async () =>
    new Duplex({
      read() {},
      write(frame, _, written) {
        const { op } = JSON.parse(frame.subarray(5));
        received.push(op);
        const reply = op === 'hello' ? helloReplies.shift() : {};
        written();
        setImmediate(() => (reply ? this.push(message(reply)) : this.destroy()));
      },
    });
  const explainLoss = async () => new SandpenError('wrong_state', 'The box is stopped.');
  const secret = randomUUID();
  const write = (fields) =>
    new Guest({ dial, secret, explainLoss }).ask('file.write', fields, guestReplies.done, signal);
  return { received, write };
}

test('the version is asked for once in each start, and only for a field that version 1 lacks', async () => {
  for (const { received, write } of [startWith({ version: 2 }), startWith({ version: 3 })]) {
    for (const fields of [{ path: '/file' }, { path: '/file', exclusive: false }, EXCLUSIVE, EXCLUSIVE])
      await write(fields);
    expect(received).toEqual(['file.write', 'file.write', 'hello', 'file.write', 'file.write']);
  }
});

test('a field that the guest lacks is refused, and never sent', async () => {
  const { received, write } = startWith(UNKNOWN);
  await expect(write(EXCLUSIVE)).rejects.toMatchObject({ hint: expect.stringContaining('sandpen box stop') });
  expect(received).toEqual(['hello']);
});

test('a lost connection is not taken for version 1', async () => {
  const { write } = startWith(null, { version: 2 });
  await expect(write(EXCLUSIVE)).rejects.toThrow('The box is stopped.');
  expect(await write(EXCLUSIVE)).toEqual({});
});
