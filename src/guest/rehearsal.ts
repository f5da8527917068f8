import { attempt } from '../protocol/attempt.js';
import type { Claim, ExecSpec } from '../protocol/guest.js';
import { TINI, WORKSPACE } from '../protocol/paths.js';
import { Identity } from './claim.js';
import { Command } from './command.js';
import { checkProgram, planLaunch } from './launch.js';
import { cpuSeconds } from './meters.js';
import { DiskQuota } from './ring.js';

/** It prints a line and succeeds, in any image. */
const COMMAND: ExecSpec = { command: [TINI, '--version'], cwd: '/', env: {}, user: 'user', stdin: false, hold: false };
const NOBODY: Claim = {
  identity: { box_id: '', org_id: '', name: null },
  host_secret: '',
  foreign_image: false,
  env: { PATH: '', TERM: '' },
  egress: { token: '', rules: [] },
};

/**
 * Goes through a claim and a command while the guest waits in a pool. The first run of either is slow: its code must be
 * mapped, and each path that it names looked up through the disk's layers.
 */
export async function rehearse(): Promise<void> {
  // This writes the files of the real identity, which the claim overwrites.
  new Identity('', {}).apply(NOBODY);
  cpuSeconds();
  attempt(() => checkProgram(planLaunch({ ...COMMAND, command: ['sh'], cwd: WORKSPACE }, {})));
  const command = new Command('warm', COMMAND, {}, new DiskQuota(0));
  await command.exit;
  command.output.tail();
}
