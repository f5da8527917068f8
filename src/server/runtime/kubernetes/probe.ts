import { messageOf, SandpenError } from '../../../api/errors.js';
import type { Core } from '../../platform/core.js';
import { pause, singleflight } from '../../platform/util/async.js';
import { notConfined } from './confinement.js';

const EVERY_MS = { passed: 3_600_000, failed: 15_000 };

/** What a trial pod, which the server starts only to test the cluster, finds out. */
export interface Findings {
  /** Something other than the egress proxy that it could reach. */
  leak: string | undefined;
  /** Its volume is no larger than it asked for. */
  limitsDisks: boolean;
}

export interface Probe {
  /** Undefined until a trial has finished. */
  readonly findings: Findings | undefined;
  /** Refuses unless boxes are known to be confined, or the operator accepts that they are not. */
  requireConfinement(): Promise<void>;
  /** Resolves after the first trial, however that went. The others follow until the server stops. */
  run(): Promise<void>;
}

export function createProbe(
  { settings, log, signal }: Pick<Core, 'settings' | 'log' | 'signal'>,
  trial: () => Promise<Findings>,
): Probe {
  const accepted = settings['kubernetes-network-policy'] === 'optional';
  const shared = singleflight<void>();
  let findings: Findings | undefined;
  let failure: unknown;

  /** A trial that cannot finish, as in a full cluster, leaves the earlier findings in place. */
  const check = () =>
    shared('trial', async () => {
      try {
        const found = await trial();
        if (!findings || found.leak !== findings.leak) {
          if (found.leak) log.warn({ accepted, leak: found.leak }, 'the cluster does not enforce the NetworkPolicy');
          else log.info('the cluster enforces the NetworkPolicy');
        }
        findings = found;
      } catch (err) {
        failure = err;
        if (!signal.aborted) log.warn({ err }, 'the NetworkPolicy could not be checked');
      }
    });

  async function keepChecking(): Promise<void> {
    for (;;) {
      await pause(findings && (!findings.leak || accepted) ? EVERY_MS.passed : EVERY_MS.failed, signal);
      await check();
    }
  }

  return {
    get findings() {
      return findings;
    },
    async requireConfinement() {
      if (accepted) return;
      if (!findings && !failure) await check();
      if (findings?.leak) throw notConfined(findings.leak);
      if (findings) return;
      const message = `No box starts until the cluster's NetworkPolicy has been checked, which failed. ${messageOf(failure)}`;
      throw new SandpenError('setup_failed', message, failure instanceof SandpenError ? failure.hint : undefined);
    },
    async run() {
      await check();
      keepChecking().catch(() => {});
    },
  };
}
