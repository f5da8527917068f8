import { SandpenError } from '../../../api/errors.js';
import { covers } from '../../../api/scopes.js';
import type { Caller } from '../../platform/calls.js';
import type { Puller } from '../../runtime/driver.js';
import { requireReference } from './reference.js';
import { isHostImage } from './rows.js';

/** The name to give a driver that pulls for itself. Naming an image is then pulling it, which not every key may. */
export function nameForPuller({ defaultImage, open }: Puller, caller: Caller, ref: string): string {
  if (isHostImage(ref) || ref === defaultImage) return defaultImage;
  const { canonical } = requireReference(ref);
  const opens = (rule: string) =>
    rule.endsWith('*') ? canonical.startsWith(rule.slice(0, -1)) : canonical === requireReference(rule).canonical;
  if (covers(caller.scopes, 'environments:write') || open.some(opens)) return ref;
  const hint = `Use a key with the scope environments:write, or add ${canonical} to the server's --kubernetes-open-images.`;
  throw new SandpenError('forbidden', `This key may not have the cluster pull ${ref}.`, hint);
}

export function refuseIfPuller(puller: Puller | undefined): void {
  if (!puller) return;
  const hint = 'Put it in a registry that the nodes can reach, and name it: sandpen box create --image REF';
  throw new SandpenError('unsupported', "This server keeps no images: its cluster's nodes pull them.", hint);
}
