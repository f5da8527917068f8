import { stat } from 'node:fs';
import { setFlagsFromString } from 'node:v8';
import { Channel } from '../protocol/channel.js';
import { BOOT_SECRET_VARIABLE } from '../protocol/paths.js';
import { LINK_VARIABLE } from '../protocol/pod.js';
import { Identity } from './claim.js';
import { Egress } from './egress.js';
import { localLink, podLink } from './link.js';
import { serveNames } from './names.js';
import { createService } from './serve.js';

async function start(): Promise<void> {
  const { [BOOT_SECRET_VARIABLE]: bootSecret, [LINK_VARIABLE]: inPod } = process.env;
  if (!bootSecret) throw new Error(`The guest needs ${BOOT_SECRET_VARIABLE}.`);
  const link = inPod ? await podLink(JSON.parse(inPod)) : localLink;
  const egress = new Egress(link.dialProxy);
  const serve = createService(new Identity(bootSecret, link.variables), egress);
  await Promise.all([egress.start(), serveNames(egress)]);
  await link.listen((socket) => serve(new Channel(socket)));
  // Keeps a busy guest's heap small. It comes last, since a changed V8 flag invalidates the code cache of Node's modules.
  setFlagsFromString('--semi-space-growth-factor=1');
}

// Start the thread pool now. Node aborts if it cannot, as it could not under a fork bomb.
stat('/', () => {});
// Node would open its debugger on this signal.
process.on('SIGUSR1', () => {});
start();
