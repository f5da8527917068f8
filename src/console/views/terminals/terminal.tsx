import { OctagonX } from 'lucide-react';
import { Link, useLocation } from 'wouter';
import type { TerminalSize } from '../../../api/execs.js';
import type { Terminal } from '../../../api/terminals.js';
import { client } from '../../client.js';
import { useCan, useLive } from '../../data.js';
import { Screen } from '../../screen/index.js';
import { to, visible } from '../../text.js';
import { Ask } from '../../ui/actions.js';
import { Card, Page, Tabs } from '../../ui/page.js';
import { Loaded, Problem } from '../../ui/states.js';
import { Facts, State, When } from '../../ui/values.js';
import { Changes } from './changes.js';
import { Composer, Forward } from './composer.js';
import { progressOf } from './grid.js';
import { killTerminal } from './live.js';
import { TerminalPreview } from './preview.js';

function Watch({ terminal }: { terminal: Terminal }) {
  const { result, workspace, workdir, box_id, exit_code, created_at } = terminal;
  const can = useCan();
  return (
    <>
      <Card flush>
        <TerminalPreview whole terminal={terminal} />
        <Composer terminal={terminal} />
      </Card>
      <div className="halves">
        {result && (
          <Card title="Its answer">
            <p className="prose">{result}</p>
          </Card>
        )}
        <Card title="Details">
          <Facts
            facts={{
              Workspace: workspace,
              Folder: <code>{visible(workdir)}</code>,
              Box: can('boxes:read') && (
                <Link href={to`/boxes/${box_id}`}>
                  <code>{box_id}</code>
                </Link>
              ),
              'Exit code': exit_code,
              Started: <When time={created_at} />,
            }}
          />
        </Card>
      </div>
    </>
  );
}

/** Attaching wakes the box and resizes the program, so it detaches whenever this tab is hidden. */
function Keyboard({ id }: { id: string }) {
  const [, navigate] = useLocation();
  async function open(size: TerminalSize, signal: AbortSignal) {
    const command = await client.terminals.attach(id, size);
    // If this request fails, the server ends the oldest viewers itself.
    const detach = () => command.kill().catch(() => {});
    if (signal.aborted) detach();
    signal.addEventListener('abort', detach);
    addEventListener('pagehide', detach, { signal });
    return { command, replay: false };
  }
  return (
    <Card flush>
      <Screen open={open} onEnd={() => navigate(to`/terminals/${id}`)} />
    </Card>
  );
}

function Controls({ terminal }: { terminal: Terminal }) {
  const [, navigate] = useLocation();
  const kill = () => killTerminal(terminal.id).then(() => navigate('/terminals'));
  return (
    <>
      <Forward terminal={terminal} />
      <Ask
        label="Kill"
        icon={OctagonX}
        tone="danger"
        needs="terminals:write"
        title={`Kill ${terminal.name}?`}
        submit={kill}
      >
        <p>The program, and all that it started, ends. Its files are kept.</p>
      </Ask>
    </>
  );
}

export function TerminalView({ id, tab }: { id: string; tab?: string }) {
  const query = useLive(['terminal', id], (options) => client.terminals.get(id, options), { every: 1000 });
  const known = query.error ? undefined : query.data;
  const home = to`/terminals/${id}`;
  const mayType = useCan()('terminals:write');

  function show(terminal: Terminal) {
    if (tab === 'changes') return <Changes terminal={terminal} />;
    return tab === 'keyboard' && mayType ? <Keyboard id={terminal.id} /> : <Watch terminal={terminal} />;
  }

  return (
    <Page
      title={query.data?.name ?? id}
      parent={{ title: 'Terminals', href: '/terminals' }}
      badge={known && <State state={known.status} />}
      about={known && [progressOf(known), known.title].filter(Boolean).join(' · ')}
      actions={known && <Controls terminal={known} />}
    >
      <Loaded query={query}>
        {(terminal) => (
          <>
            {terminal.error && <Problem error={terminal.error} />}
            <Tabs
              tabs={{ Screen: home, ...(mayType && { Keyboard: `${home}/keyboard` }), Changes: `${home}/changes` }}
            />
            {show(terminal)}
          </>
        )}
      </Loaded>
    </Page>
  );
}
