import { LockKeyhole, RotateCcw, X } from 'lucide-react';
import { useState } from 'react';
import { ignore } from '../../../api/errors.js';
import type { TerminalSize } from '../../../api/execs.js';
import { client } from '../../client.js';
import { useCan } from '../../data.js';
import { Screen } from '../../screen/index.js';
import { Ask, Button } from '../../ui/actions.js';
import { Card } from '../../ui/page.js';
import { Empty } from '../../ui/states.js';

const SHELL = ['sh', '-c', 'command -v bash >/dev/null && exec bash -l; exec sh -l'];
/** A shell keeps its box awake, so one that is left at its prompt ends after half an hour. */
const VARIABLES = { TERM: 'xterm-256color', TMOUT: '1800' };

/** The tab saves its shell's id, so the shell survives a reload or a change of view. */
export function Shell({ id }: { id: string }) {
  const [opened, setOpened] = useState(0);
  const [ended, setEnded] = useState(false);
  const can = useCan();
  const box = client.boxes.at(id);
  const remembered = `sandpen.shell.${id}`;

  function known() {
    const exec = sessionStorage.getItem(remembered);
    return exec ? box.command(exec) : undefined;
  }

  async function open(tty: TerminalSize) {
    const earlier = known();
    if (earlier && (await earlier.get().catch(ignore('not_found')))?.state === 'running')
      return { command: earlier, replay: true };
    const command = await box.spawn(SHELL, { tty, stdin: true, env: VARIABLES });
    sessionStorage.setItem(remembered, command.id);
    return { command, replay: false };
  }

  function again(): void {
    setEnded(false);
    setOpened(opened + 1);
  }

  if (!can('boxes:write'))
    return (
      <Card>
        <Empty icon={LockKeyhole} title="A shell needs the scope boxes:write" />
      </Card>
    );
  const control = ended ? (
    <Button label="New shell" icon={RotateCcw} onClick={again} />
  ) : (
    <Ask
      label="End shell"
      icon={X}
      title="End this shell?"
      submit={async () => {
        await known()?.kill();
      }}
    >
      <p>All that it started ends too.</p>
    </Ask>
  );
  return (
    <Card flush title={ended ? 'The shell has ended' : 'Shell'} aside={control}>
      <Screen key={opened} open={open} onEnd={() => setEnded(true)} />
    </Card>
  );
}
