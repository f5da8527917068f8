import { getServers } from 'node:dns';
import { once } from 'node:events';
import { type AddressInfo, createServer, isIP } from 'node:net';
import { SandpenError } from '../../../api/errors.js';
import type { Destination } from '../../../api/hosts.js';
import { isInRange, isPublicAddress } from '../../platform/net/address.js';
import { pause } from '../../platform/util/async.js';
import type { Sidecar } from './sidecar.js';

/** Some clusters take a few seconds to apply a policy to a new pod. */
const POLICY_DELAY_MS = 7500;
/** A forbidden connection is dropped, and not refused, so each attempt takes all of its time. */
export const ATTEMPT_MS = { trial: 1500, box: 250 };
const DNS_PORT = 53;
const SECOND_INTERFACE = 'whatever lies behind a second network interface';

/** Something that a pod could reach if no policy stopped it. */
export interface Forbidden extends Destination {
  what: string;
}

/** NetworkPolicies are additive, and a cluster's own policies often open the API server and DNS to every pod. */
export function clusterServices(env = process.env, resolvers = getServers()): Forbidden[] {
  const api = { host: env.KUBERNETES_SERVICE_HOST ?? '', port: Number(env.KUBERNETES_SERVICE_PORT ?? 443) };
  return [
    { ...api, what: 'the Kubernetes API' },
    ...resolvers.map((host) => ({ host, port: DNS_PORT, what: "the cluster's name server" })),
  ].filter(({ host }) => isIP(host) && host !== '::1' && !isInRange(host, '127.0.0.0/8'));
}

/** The proxy dials from inside the cluster, and keeps a box from other pods only by their addresses. */
export function requirePrivateNetwork(addresses: string[], privateRanges: readonly string[]): void {
  const open = addresses.find((address) => isIP(address) && isPublicAddress(address, privateRanges));
  if (!open) return;
  throw new SandpenError(
    'setup_failed',
    `The cluster uses the address ${open}, which looks public, so the egress proxy would let a box reach the cluster.`,
    "Give the ranges of its Services, pods and nodes as --private-ranges, in the chart's settings.",
  );
}

interface Test {
  proxyPort: number;
  /** Tried in addition to a listener that the server opens, which differs from the proxy only in its port. */
  others: Forbidden[];
  ms: number;
  signal: AbortSignal;
}

/** What the pod can still reach once its policy has had time to apply. Nothing, if it is confined. */
export async function findLeak(sidecar: Sidecar, { proxyPort, others, ms, signal }: Test): Promise<string | undefined> {
  // A policy covers only the pod's own interface. Where another one leads is unknown, so no dial could rule it out.
  const interfaces = await sidecar.interfaces();
  if (interfaces.length > 1) return `${SECOND_INTERFACE} (its pod has ${interfaces.join(', ')})`;

  const host = await sidecar.ownAddress();
  const listener = createServer((socket) => socket.destroy());
  try {
    await once(listener.listen(0, host), 'listening');
    const own = { host, port: (listener.address() as AddressInfo).port, what: "any port of the server's pod" };
    const reached = async ({ what, ...to }: Forbidden) => ((await sidecar.reaches({ ...to, ms })) ? what : undefined);
    let leak: string | undefined;
    for (let waited = 0; waited < POLICY_DELAY_MS; waited += ms) {
      if (waited > 0) await pause(ms / 2, signal);
      if (!(await sidecar.reaches({ host, port: proxyPort, ms }))) continue;
      leak = (await Promise.all([own, ...others].map(reached))).find(Boolean);
      if (!leak) return undefined;
    }
    if (leak) return leak;
    const hint = "Check that the boxes' NetworkPolicy lets them reach that port of the server's pods.";
    throw new SandpenError('box_failed', `A pod cannot reach the egress proxy, on port ${proxyPort}.`, hint);
  } finally {
    listener.close();
  }
}

export function notConfined(leak: string): SandpenError {
  const fix = leak.startsWith(SECOND_INTERFACE)
    ? 'Give these pods one interface. On EKS, set ENABLE_V4_EGRESS and ENABLE_V6_EGRESS to false in the VPC CNI.'
    : 'Use a network plugin that enforces it, such as Calico or Cilium.';
  return new SandpenError(
    'setup_failed',
    `This cluster does not enforce the boxes' NetworkPolicy, or another policy widens it: a box could reach ${leak}.`,
    `${fix} To accept the risk: --kubernetes-network-policy optional`,
  );
}
