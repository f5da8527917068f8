import { useEffect, useRef, useState } from 'react';
import type { Terminal } from '../../../api/terminals.js';
import { client } from '../../client.js';
import { useLive } from '../../data.js';
import { Output } from '../../ui/output.js';
import { Loaded } from '../../ui/states.js';

/** A tile has no room for an agent's blank lines, padding and rules. */
const condensed = (screen: string) =>
  screen
    .replace(/\n{2,}/g, '\n')
    .replace(/ {12,}/g, '  ')
    .replace(/([─━▀▄╌])\1{20,}/g, '$1'.repeat(20));

/** A screen as plain text, which wakes no box. Of a large grid, only those in view are asked for. */
export function TerminalPreview({ terminal: { id, name, status }, whole }: { terminal: Terminal; whole?: boolean }) {
  const holder = useRef<HTMLDivElement>(null);
  const [inView, setInView] = useState(false);
  useEffect(() => {
    const watcher = new IntersectionObserver((changes) => setInView(changes.at(-1)?.isIntersecting ?? false));
    watcher.observe(holder.current as HTMLElement);
    return () => watcher.disconnect();
  }, []);

  const isLively = whole || status === 'running' || status === 'waiting';
  const query = useLive(
    ['screen', id, whole],
    ({ signal }) => client.terminals.screen(id, { scrollback: whole, signal }),
    {
      enabled: inView,
      every: isLively ? 1500 : 5000,
    },
  );
  return (
    <div ref={holder} className={whole ? 'terminal-preview whole' : 'terminal-preview'}>
      {(inView || query.data) && (
        <Loaded query={query}>
          {({ content }) => (
            <Output label={`Screen of ${name}`} follow>
              {whole ? content : condensed(content)}
            </Output>
          )}
        </Loaded>
      )}
    </div>
  );
}
