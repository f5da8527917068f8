import { Duplex } from 'node:stream';
import type { Channel } from '../../../protocol/channel.js';
import type { Claim, GuestOp, GuestRequests } from '../../../protocol/guest.js';
import { channelOver } from '../../../protocol/stream-wire.js';
import { PROTOCOL_VERSION } from '../../../protocol/version.js';

type Request = { [Op in GuestOp]: GuestRequests[Op] & { op: Op; secret: string } }[GuestOp];

/** Runs one named step. A test can make it fail before the work, or after it. */
export type Step = <Result>(name: string, work: () => Promise<Result>) => Promise<Result>;

/** The two ends of a connection, in memory. */
function socketPair(): [Duplex, Duplex] {
  const end = (peer: () => Duplex): Duplex =>
    new Duplex({
      allowHalfOpen: false,
      read() {},
      write(chunk, _, done) {
        peer().push(chunk);
        done();
      },
      destroy(error, done) {
        peer().push(null);
        done(error);
      },
      final(done) {
        peer().push(null);
        done();
      },
    });
  const near: Duplex = end(() => far);
  const far: Duplex = end(() => near);
  return [near, far];
}

/** Stands in for one start of a box. It takes claims, and every command ends at once, with 0 and no output. */
export class FakeGuest {
  secret: string;
  claim: Claim | undefined;
  frozen = false;
  /** The ids of the commands that it has run. */
  readonly commands = new Set<string>();
  readonly #step: Step;

  constructor(bootSecret: string, step: Step) {
    this.secret = bootSecret;
    this.#step = step;
  }

  connect(): Duplex {
    const [near, far] = socketPair();
    const channel = channelOver(far);
    this.#serve(channel).then(
      () => channel.end(),
      () => channel.destroy(),
    );
    return near;
  }

  async #serve(channel: Channel): Promise<void> {
    const frame = await channel.next();
    const request = frame.kind === 'message' ? (frame.message as Request) : undefined;
    if (request?.secret !== this.secret) return;
    if (this.frozen) throw new Error('A frozen guest never answers.');
    await this.#step(`guest.${request.op}`, async () => {
      if (request.op === 'exec.watch') this.commands.add(request.id);
      if (request.op !== 'claim') return;
      this.claim = request;
      this.secret = request.host_secret;
    });
    if (request.op === 'exec.watch') {
      channel.send({});
      channel.send({ exit_code: 0, reason: null, output_bytes: 0 });
      channel.send({});
      await channel.next();
    } else channel.send(request.op === 'hello' ? { version: PROTOCOL_VERSION } : {});
  }
}
