import type { Exec } from '../../api/execs.js';
import type { Caller } from './calls.js';
import type { BoxRow, Database, ExecRow } from './database/schema.js';

/** Why a box changed, where its new state does not say. */
export type BoxCause = 'asked' | 'booted' | 'idle' | 'lost' | 'abandoned' | 'lifetime' | 'deadline';

interface Events {
  /** Its state changed, or it was deleted. */
  'box.changed': { box: BoxRow; cause: BoxCause };
  /** A box that is to have a repo is being recorded. */
  'repo.asked': { box_id: string; caller: Caller; repo: string };
  'exec.started': { exec: ExecRow };
  'exec.ended': { exec: ExecRow };
  'egress.refused': { box_id: string; refusal: Exec['refused'][number] };
}

type Listener<Type extends keyof Events> = (trx: Database, event: Events[Type]) => Promise<void>;

/**
 * How a feature learns of changes on the floors below it. Listeners run in turn, inside the transaction that made
 * the change: what they write commits with it, and what they throw undoes it.
 */
export interface Bus {
  on<Type extends keyof Events>(type: Type, listener: Listener<Type>): void;
  announce<Type extends keyof Events>(trx: Database, type: Type, event: Events[Type]): Promise<void>;
}

export function createBus(): Bus {
  const listeners: { [Type in keyof Events]: Listener<Type>[] } = {
    'box.changed': [],
    'repo.asked': [],
    'exec.started': [],
    'exec.ended': [],
    'egress.refused': [],
  };
  return {
    on: (type, listener) => void listeners[type].push(listener),
    async announce(trx, type, event) {
      for (const listener of listeners[type]) await listener(trx, event);
    },
  };
}
