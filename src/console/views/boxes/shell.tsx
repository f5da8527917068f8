import { Plus, SquareTerminal, X } from 'lucide-react';
import { useState } from 'react';
import type { Exec, TerminalSize } from '../../../api/execs.js';
import { allItems } from '../../../sdk/pages.js';
import { client, useCan, useLive } from '../../data.js';
import { Screen } from '../../screen/index.js';
import { commandLine, counted } from '../../text.js';
import { Ask, Button } from '../../ui/actions.js';
import { Table } from '../../ui/list.js';
import { Card } from '../../ui/page.js';
import { Lacks, Loaded, Loading } from '../../ui/states.js';
import { When } from '../../ui/values.js';

const SHELL = ['sh', '-c', 'command -v bash >/dev/null && exec bash -l; exec sh -l'];
/** A shell keeps its box awake, so one that is left at its prompt ends after half an hour. */
const VARIABLES = { TERM: 'xterm-256color', TMOUT: '1800' };

/** A browser's tab saves its shell's id, so the shell survives a reload or a change of view. */
const storageKeyOf = (id: string) => `sandpen.shell.${id}`;

/** What the screen shows: the shell with this id, or else a new one. Each choice gets a fresh screen. */
interface Choice {
  exec?: string;
  number: number;
}

function Attached({ id, exec, onNew }: { id: string; exec?: string; onNew(): void }) {
  const box = client.boxes.at(id);
  const [shown, setShown] = useState(exec);
  const [ended, setEnded] = useState(false);

  async function open(tty: TerminalSize) {
    const command = exec ? box.command(exec) : await box.spawn(SHELL, { tty, stdin: true, env: VARIABLES });
    sessionStorage.setItem(storageKeyOf(id), command.id);
    setShown(command.id);
    return { command, replay: exec !== undefined };
  }

  const controls = (
    <>
      <Button label="New shell" icon={Plus} onClick={onNew} />
      {shown && !ended && (
        <Ask label="End shell" icon={X} title="End this shell?" submit={() => box.command(shown).kill()}>
          <p>All that it started ends too.</p>
        </Ask>
      )}
    </>
  );
  return (
    <Card flush title={ended ? 'The shell has ended' : 'Shell'} aside={controls}>
      <Screen open={open} onEnd={() => setEnded(true)} />
    </Card>
  );
}

function Shells({ id, running }: { id: string; running: Exec[] }) {
  const own = running.find((exec) => exec.id === sessionStorage.getItem(storageKeyOf(id)))?.id;
  const others = running.filter((exec) => exec.id !== own && commandLine(exec.command) === commandLine(SHELL));
  // Another shell may be somebody else's, so it is offered, and never attached unasked.
  const [choice, setChoice] = useState<Choice | undefined>(
    own || others.length === 0 ? { exec: own, number: 0 } : undefined,
  );
  const choose = (exec?: string) => setChoice({ exec, number: (choice?.number ?? 0) + 1 });
  const offered = others.filter((exec) => exec.id !== choice?.exec);
  return (
    <>
      {choice && <Attached key={choice.number} id={id} exec={choice.exec} onNew={() => choose()} />}
      {(!choice || offered.length > 0) && (
        <Card
          flush
          title={counted(offered.length, choice ? 'other shell' : 'open shell')}
          aside={!choice && <Button label="New shell" icon={Plus} onClick={() => choose()} />}
        >
          <Table
            items={offered}
            keyOf={(exec) => exec.id}
            columns={[
              { title: 'Shell', kind: 'main', cell: (exec) => <code>{exec.id}</code> },
              { title: 'Started', cell: ({ started_at }) => <When time={started_at} /> },
            ]}
            actions={(exec) => <Button label="Attach" icon={SquareTerminal} onClick={() => choose(exec.id)} />}
          />
        </Card>
      )}
    </>
  );
}

export function Shell({ id }: { id: string }) {
  const mayType = useCan()('boxes:write');
  const query = useLive(['commands', id, 'running'], ({ signal }) =>
    allItems((page) => client.boxes.at(id).commands({ ...page, state: 'running', signal })),
  );
  if (!mayType) return <Lacks what="A shell" scope="boxes:write" />;
  // The list from an earlier visit may lack this tab's own shell, or hold one that has ended.
  if (!query.isFetchedAfterMount) return <Loading />;
  return <Loaded query={query}>{(running) => <Shells id={id} running={running} />}</Loaded>;
}
