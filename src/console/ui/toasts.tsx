import { X } from 'lucide-react';
import type { ReactNode } from 'react';
import { createStore } from './store.js';

const SHOWN_MS = 5000;
const AT_ONCE = 3;

const toasts = createStore<{ id: number; content: ReactNode }[]>([]);
let lastId = 0;

const dismiss = (id: number) => toasts.set(toasts.get().filter((each) => each.id !== id));

/** A toast that `stays` is shown until it is dismissed. */
export function toast(content: ReactNode, stays = false): void {
  const id = ++lastId;
  toasts.set([...toasts.get(), { id, content }].slice(-AT_ONCE));
  if (!stays) setTimeout(() => dismiss(id), SHOWN_MS);
}

export function Toasts() {
  return (
    <div className="toasts" role="status">
      {toasts.useValue().map(({ id, content }) => (
        <div key={id} className="toast">
          <div>{content}</div>
          <button type="button" className="button quiet" aria-label="Dismiss" onClick={() => dismiss(id)}>
            <X />
          </button>
        </div>
      ))}
    </div>
  );
}
