import type { KeyboardEvent, SyntheticEvent } from 'react';
import { Button } from './actions.js';
import { enqueue, updateOutbox, useOutbox } from './outbox.js';
import { Snippet } from './snippet.js';
import { Problem } from './states.js';

interface LineFormProps {
  /** The name of its outbox. Forms with the same name share their text. */
  name: string;
  verb: string;
  label: string;
  placeholder: string;
  className?: string;
  /** Shift+Enter starts a new line. */
  multiline?: boolean;
  send(text: string): Promise<unknown>;
}

function sendOnEnter({ key, shiftKey, nativeEvent, currentTarget }: KeyboardEvent<HTMLTextAreaElement>): void {
  if (key !== 'Enter' || shiftKey || nativeEvent.isComposing) return;
  nativeEvent.preventDefault();
  currentTarget.form?.requestSubmit();
}

/** One field and its button. The field empties at once, and not on the reply, so that a person can type straight on. */
export function LineForm({ name, verb, label, multiline, send, ...look }: LineFormProps) {
  const { draft, queue, error, unsent } = useOutbox(name);

  function onSubmit(event: SyntheticEvent): void {
    event.preventDefault();
    updateOutbox(name, { draft: '' });
    enqueue(name, { text: draft, send: () => send(draft) });
  }

  const field = {
    ...look,
    required: true,
    'aria-label': label,
    value: draft,
    onChange: ({ target }: { target: { value: string } }) => updateOutbox(name, { draft: target.value }),
  };
  return (
    <form className="form inline" onSubmit={onSubmit} autoComplete="off">
      {multiline ? (
        <textarea {...field} rows={1} onKeyDown={sendOnEnter} />
      ) : (
        <input {...field} spellCheck={false} autoCapitalize="off" />
      )}
      {error !== undefined && <Problem error={error} />}
      {unsent.length > 0 && (
        <div className="notice warn unsent" role="status">
          <p>Not sent:</p>
          <Snippet text={unsent.join('\n')} />
          <Button label="Dismiss" onClick={() => updateOutbox(name, { unsent: [], error: undefined })} />
        </div>
      )}
      <div className="actions">
        <button type="submit" className="button primary" aria-busy={queue.length > 0}>
          {verb}
        </button>
      </div>
    </form>
  );
}
