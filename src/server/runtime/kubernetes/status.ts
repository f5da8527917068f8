import type { V1ContainerStatus, V1Pod } from '@kubernetes/client-node';
import { SandpenError } from '../../../api/errors.js';
import { BOX } from './manifests.js';

const UNPULLABLE = ['ErrImagePull', 'ImagePullBackOff', 'ErrImageNeverPull', 'InvalidImageName'];
/** A busy kubelet or registry, which the kubelet tries again. Before 1.32, a back-off does not repeat its cause. */
const TRANSIENT =
  /QPS exceeded|too ?many ?requests|\b50[0234] [A-Z]|connection reset|^Back-off pulling image "[^"]*"$/i;

function containersOf({ status }: V1Pod): V1ContainerStatus[] {
  return [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])];
}

function conditionOf({ status }: V1Pod, type: string) {
  return status?.conditions?.find((condition) => condition.type === type);
}

/** `said` may be a box's own output, so it is truncated and limited to printable ASCII. */
function sentence(lead: string, said = ''): string {
  const words = said
    .replace(/[^ -~]+/g, ' ')
    .trim()
    .slice(0, 500)
    .replace(/[. ]+$/, '');
  return words ? `${lead}: ${words}.` : `${lead}.`;
}

/** Why a pod's processes are gone, or are going. Nothing while they live, or are yet to start. */
export function deathOf(pod: V1Pod): string | undefined {
  const { status, metadata } = pod;
  const disruption = conditionOf(pod, 'DisruptionTarget');
  if (status?.reason === 'Evicted') return sentence('Its pod was evicted', status.message);
  if (metadata?.deletionTimestamp || status?.phase === 'Failed') {
    if (disruption?.status === 'True') return sentence('Its pod was evicted', disruption.message);
    if (status?.reason) return sentence('Its pod failed', status.message ?? status.reason);
  }
  if (metadata?.deletionTimestamp) return 'Its pod was deleted.';

  for (const { name, state } of containersOf(pod)) {
    const { terminated } = state ?? {};
    if (!terminated || (name !== BOX && terminated.exitCode === 0)) continue;
    if (terminated.reason === 'OOMKilled') return 'Its pod ran out of memory.';
    return sentence(`Its ${name === BOX ? 'guest' : name} exited with ${terminated.exitCode}`, terminated.message);
  }
  return status?.phase === 'Failed' || status?.phase === 'Succeeded' ? 'Its pod has ended.' : undefined;
}

/** What will keep a pod from starting, however long we wait. */
export function obstacleOf(pod: V1Pod): SandpenError | undefined {
  // A sidecar pod that is pinned to a running box's node bypasses the scheduler, so it is the kubelet that refuses it.
  if (pod.status?.reason?.startsWith('OutOf')) {
    const hint = 'Try again. To fork or promote a box whose node is full, stop it first.';
    return new SandpenError('host_full', sentence('The node has no room', pod.status.message), hint);
  }
  const death = deathOf(pod);
  if (death) return new SandpenError('box_failed', `The box could not start. ${death}`, 'Try again.');
  const unpulled = containersOf(pod).find(
    ({ state }) => UNPULLABLE.includes(state?.waiting?.reason ?? '') && !TRANSIENT.test(state?.waiting?.message ?? ''),
  );
  if (!unpulled) return undefined;
  const message = sentence(`The cluster cannot pull the image ${unpulled.image}`, unpulled.state?.waiting?.message);
  return new SandpenError('box_failed', message, "Check its name. A private one needs the chart's imagePullSecrets.");
}

export function isScheduled(pod: V1Pod): boolean {
  return Boolean(pod.spec?.nodeName);
}

/** Explains why a pod has not started by its timeout. */
export function delayOf(pod: V1Pod): SandpenError {
  if (!isScheduled(pod)) {
    const message = sentence('No node can take the box', conditionOf(pod, 'PodScheduled')?.message);
    const hint = 'Ask for less --memory, delete boxes (sandpen box list), or add nodes or storage to the cluster.';
    return new SandpenError('host_full', message, hint);
  }
  const { reason, message } = containersOf(pod).find(({ state }) => state?.waiting)?.state?.waiting ?? {};
  if (containersOf(pod).some(({ state }) => state?.running)) {
    const hint = "Check that the boxes' NetworkPolicy lets the server's pods in.";
    return new SandpenError('box_failed', "The box's pod runs, but the server cannot reach it.", hint);
  }
  const { namespace, name } = pod.metadata ?? {};
  const hint = `See why: kubectl -n ${namespace} events --for pod/${name}`;
  return new SandpenError('box_failed', sentence("The box's pod did not start in time", message ?? reason), hint);
}
