import { type ComponentProps, lazy, Suspense } from 'react';
import { Loading } from '../ui/states.js';

// xterm is loaded lazily: it is as large as the rest of the console, and most views do not use it.
const Lazy = lazy(() => import('./screen.js'));

export function Screen(props: ComponentProps<typeof Lazy>) {
  return (
    <Suspense fallback={<Loading />}>
      <Lazy {...props} />
    </Suspense>
  );
}
