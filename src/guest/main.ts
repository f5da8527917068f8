import { once } from 'node:events';
import { chmodSync, renameSync, stat } from 'node:fs';
import { createServer } from 'node:net';
import { BOOT_SECRET_VARIABLE, SCRATCH_DIR, SOCKET_NAME } from '../contract/guest-paths.js';
import { Channel } from '../wire/channel.js';
import { Identity } from './claim.js';
import { Egress } from './egress.js';
import { serveNames } from './names.js';
import { createService } from './serve.js';

const bootSecret = process.env[BOOT_SECRET_VARIABLE];
if (!bootSecret) throw new Error(`The guest needs ${BOOT_SECRET_VARIABLE}.`);

const egress = new Egress();
const serve = createService(new Identity(bootSecret), egress);
const server = createServer((socket) => serve(new Channel(socket)));

// Start the thread pool now. Node aborts if it cannot, as it could not under a fork bomb.
stat('/', () => {});
// Node would open its debugger on this signal.
process.on('SIGUSR1', () => {});

// The socket appears under its real name only once it takes connections.
const draft = `${SCRATCH_DIR}/${SOCKET_NAME}.new`;
Promise.all([egress.start(), serveNames(egress), once(server.listen(draft), 'listening')]).then(() => {
  chmodSync(draft, 0o666);
  renameSync(draft, `${SCRATCH_DIR}/${SOCKET_NAME}`);
});
