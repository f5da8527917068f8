import { availableParallelism, totalmem } from 'node:os';
import { LIMITS, MiB } from '../../../../api/limits.js';
import type { Caller } from '../../../platform/calls.js';
import { msOf, timeOf } from '../../../platform/core.js';
import { settingsOf } from '../../../sandbox/boxes/rows.js';
import { allowsPublicPorts } from '../../../sandbox/boxes/settings.js';
import { originOf } from '../../../sandbox/gate/origins.js';
import type { E2bContext } from '../context.js';
import { isUp, type Sandbox } from '../sandboxes.js';
import { type Egress, EVERYTHING, HIDDEN } from './network.js';
import type { Call, Wire } from './operation.js';

/** The package enables its features by envd's version, and none needs a later one. */
const ENVD_VERSION = '0.6.4';

function common(context: E2bContext, { box, template }: Sandbox, origin: string) {
  // The package puts PORT-ID in front of this.
  const domain = new URL(originOf(context, { box_id: box.id, port: 0 }, origin)).host.replace(/^[^.]*\./, '');
  return {
    sandboxID: box.id,
    templateID: template,
    alias: template,
    clientID: 'sandpen',
    envdVersion: ENVD_VERSION,
    domain,
  };
}

/** All that a client needs to use a sandbox. */
export function handleOf(context: E2bContext, sandbox: Sandbox, { caller, origin }: Call): Wire['Sandbox'] {
  const subject = { box_id: sandbox.box.id, key_id: caller.key_id };
  return {
    ...common(context, sandbox, origin),
    envdAccessToken: context.tokens.of('access', subject),
    trafficAccessToken: context.tokens.of('traffic', subject),
  };
}

/** What was asked for, unless the rules have since been changed through another frontend. */
function egressOf({ box, egress }: Sandbox): Egress {
  const { allow, deny = [] } = settingsOf(box);
  if (egress && `${egress.rules}` === `${[...allow, ...deny]}`) return egress.asked;
  if (!allow.includes('*')) return { allowOut: allow, denyOut: [EVERYTHING] };
  return { allowOut: allow.filter((rule) => rule !== '*'), denyOut: deny };
}

function transformsOf({ vault }: E2bContext, { box }: Sandbox, caller: Caller): Wire['SandboxNetworkConfig']['rules'] {
  const rules = (settingsOf(box).headers ?? []).map((stored) => {
    const hidden = Object.fromEntries(stored.names.map((name) => [name, HIDDEN]));
    const headers = stored.key_id === caller.key_id ? vault.headers.open(box.org_id, stored) : hidden;
    return [stored.host, stored.names.length > 0 ? [{ transform: { headers } }] : []];
  });
  return rules.length > 0 ? Object.fromEntries(rules) : undefined;
}

export function infoOf(context: E2bContext, sandbox: Sandbox, { caller, origin }: Call): Wire['SandboxDetail'] {
  const { box, onTimeout, autoResume, maskRequestHost, httpsPorts } = sandbox;
  const { cpus, memory, disk, labels = {}, publicPorts = false } = settingsOf(box);
  const egress = egressOf(sandbox);
  const never = context.clock.now() + msOf(LIMITS.durationSeconds);
  return {
    ...common(context, sandbox, origin),
    metadata: labels,
    state: isUp(box) ? 'running' : 'paused',
    startedAt: timeOf(box.created_at),
    endAt: timeOf(box.deadline_at ?? (isUp(box) ? (box.delete_at ?? never) : box.active_at)),
    cpuCount: Math.ceil(cpus ?? availableParallelism()),
    memoryMB: Math.floor((memory ?? totalmem()) / MiB),
    diskSizeMB: Math.floor((disk ?? 0) / MiB),
    allowInternetAccess: egress.allow_internet_access,
    lifecycle: { onTimeout: onTimeout === 'delete' ? 'kill' : 'pause', autoResume },
    network: {
      allowOut: egress.allowOut ?? undefined,
      denyOut: egress.denyOut ?? undefined,
      allowPublicTraffic: publicPorts && allowsPublicPorts(context.settings),
      rules: transformsOf(context, sandbox, caller),
      maskRequestHost,
      httpsPorts,
    },
  };
}
