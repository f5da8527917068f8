import { ArrowDown, ArrowUp, FastForward } from 'lucide-react';
import type { Terminal } from '../../../api/terminals.js';
import { client } from '../../client.js';
import { useCan } from '../../data.js';
import { Ask, Button } from '../../ui/actions.js';
import { type Answers, TextArea } from '../../ui/form.js';
import { enqueue, LineForm, useHoldsText } from '../../ui/line-form.js';

const PROMPTS: Partial<Record<Terminal['type'], string>> = { bash: 'A line for the shell', lazygit: 'Text to type' };

/** Most questions are menus. The keys share the field's queue, so each arrives after what was typed before it. */
function Keys({ id }: Terminal) {
  const press = (key: string) => () => enqueue(id, { send: () => client.terminals.send(id, { keys: [key] }) });
  return (
    <fieldset className="keys" aria-label="Keys to press">
      {['1', '2', '3'].map((key) => (
        <Button key={key} label={key} onClick={press(key)} />
      ))}
      <Button compact label="Up" icon={ArrowUp} onClick={press('Up')} />
      <Button compact label="Down" icon={ArrowDown} onClick={press('Down')} />
      <Button label="Enter" onClick={press('Enter')} />
      <Button label="Esc" onClick={press('Escape')} />
    </fieldset>
  );
}

export function Composer({ terminal }: { terminal: Terminal }) {
  const { id, name, type, status, exited } = terminal;
  const can = useCan();
  const holdsText = useHoldsText();
  if ((exited && !holdsText(id)) || !can('terminals:write')) return null;
  const asks = status === 'waiting';
  // A menu ignores text, so an Enter sent along with "no" would choose whatever is marked. The person presses it.
  const isMenu = asks && type !== 'bash';
  const prompt = isMenu ? 'Type here, then Enter above' : asks ? 'An answer' : (PROMPTS[type] ?? 'Give it a task');
  const send = (text: string) => client.terminals.send(id, { text, enter: !isMenu });
  return (
    <div className="composer">
      {isMenu && <Keys {...terminal} />}
      <LineForm
        multiline
        name={id}
        verb={isMenu ? 'Type' : 'Send'}
        label={`Send to ${name}`}
        placeholder={prompt}
        send={send}
      />
    </div>
  );
}

export function Forward({ terminal: { id, name, type, status } }: { terminal: Terminal }) {
  if (type === 'lazygit' || (status !== 'running' && status !== 'waiting')) return null;
  const forward = ({ exact }: Answers) => client.terminals.forward(id, exact('task'));
  return (
    <Ask label="Interrupt" icon={FastForward} needs="terminals:write" title={`Interrupt ${name}?`} submit={forward}>
      <TextArea label="New task" name="task" required help="Its current work is interrupted, and it takes this next." />
    </Ask>
  );
}
