import { type LucideIcon, Trash2, Upload } from 'lucide-react';
import { isValidElement, type ReactNode, useEffect, useId, useRef, useState } from 'react';
import type { Scope } from '../../api/scopes.js';
import { queries, useCan, withoutPolling } from '../data.js';
import { Dialog } from './dialog.js';
import { type Answers, Form } from './form.js';
import { Problem } from './states.js';
import { createStore } from './store.js';
import { toast } from './toasts.js';

interface Look {
  label: string;
  icon?: LucideIcon;
  tone?: 'primary' | 'danger';
  /** Shows only the icon. */
  compact?: boolean;
  /** Without this scope there is no button. */
  needs?: Scope;
}

interface ButtonProps extends Look {
  busy?: boolean;
  onClick(): void;
}

export function Button({ label, icon: Icon, tone, compact, needs, busy, onClick }: ButtonProps) {
  if (!useCan()(needs)) return null;
  return (
    <button
      type="button"
      className={`button ${compact ? 'quiet' : (tone ?? '')}`}
      aria-busy={busy}
      {...(compact && { 'aria-label': label, title: label })}
      onClick={busy ? undefined : onClick}
    >
      {Icon && <Icon />}
      {!compact && label}
    </button>
  );
}

function useWork(): [busy: boolean, perform: (work: () => Promise<unknown>) => void] {
  const [busy, setBusy] = useState(false);
  async function perform(work: () => Promise<unknown>): Promise<void> {
    setBusy(true);
    await work().catch((error) => toast(<Problem error={error} />, true));
    setBusy(false);
    queries.invalidateQueries();
  }
  return [busy, perform];
}

/** A button that acts without asking. */
export function Action({ run, ...look }: Look & { run(): Promise<unknown> }) {
  const [busy, perform] = useWork();
  return <Button {...look} busy={busy} onClick={() => perform(run)} />;
}

export function UploadFiles({ send, ...look }: Pick<Look, 'needs' | 'tone'> & { send(file: File): Promise<unknown> }) {
  const [busy, perform] = useWork();
  const picker = useRef<HTMLInputElement>(null);
  function sendAll(input: HTMLInputElement): void {
    const files = [...(input.files ?? [])];
    input.value = '';
    perform(async () => {
      for (const file of files) await send(file);
    });
  }
  return (
    <>
      <Button {...look} label="Upload" icon={Upload} busy={busy} onClick={() => picker.current?.click()} />
      <input ref={picker} type="file" multiple hidden onChange={({ currentTarget }) => sendAll(currentTarget)} />
    </>
  );
}

interface AskProps extends Look {
  /** The dialog's title. By default, the button's label. */
  title?: string;
  verb?: string;
  /** If it resolves to an element, the dialog shows that. Otherwise the dialog closes. */
  submit(answers: Answers): Promise<unknown>;
  children?: ReactNode;
}

/** The open dialog. Each opening has its own number, since a dialog reports its closing a frame late. */
const asking = createStore<{ opener: string; opening: number; props: AskProps } | undefined>(undefined);
let openings = 0;
addEventListener('popstate', () => asking.set(undefined));

/** A button that asks in a dialog before it acts. */
export function Ask(props: AskProps) {
  const opener = useId();
  useEffect(() => {
    const open = asking.get();
    if (open?.opener === opener) asking.set({ ...open, props });
  }, [opener, props]);
  return <Button {...props} onClick={() => asking.set({ opener, opening: ++openings, props })} />;
}

function AskDialog({ title, verb, label, tone, submit, children, onClose }: AskProps & { onClose(): void }) {
  const [outcome, setOutcome] = useState<ReactNode>();

  function content(close: () => void): ReactNode {
    async function send(answers: Answers): Promise<void> {
      const result = await (tone === 'danger' ? withoutPolling(() => submit(answers)) : submit(answers));
      if (isValidElement(result)) setOutcome(result);
      else close();
    }
    if (!outcome) {
      return (
        <Form verb={verb ?? label} tone={tone} submit={send} beside={<Button label="Cancel" onClick={close} />}>
          {children}
        </Form>
      );
    }
    return (
      <div className="form">
        {outcome}
        <div className="actions">
          <Button label="Done" tone="primary" onClick={close} />
        </div>
      </div>
    );
  }

  return (
    <Dialog title={title ?? label} onClose={onClose}>
      {content}
    </Dialog>
  );
}

/**
 * The frame holds the dialog, and not the button that opened it. That button goes when a task ends, a box pauses or a
 * row leaves its page, and would take the typed text with it.
 */
export function OpenDialog() {
  const open = asking.useValue();
  if (!open) return null;
  const forget = () => asking.get()?.opening === open.opening && asking.set(undefined);
  return <AskDialog key={open.opening} {...open.props} onClose={forget} />;
}

interface DeleteProps extends Pick<Look, 'compact' | 'needs'> {
  name: string;
  run(): Promise<void>;
  /** What would be lost. */
  children: ReactNode;
}

export function Delete({ name, run, children, ...look }: DeleteProps) {
  const label = look.compact ? `Delete ${name}` : 'Delete';
  return (
    <Ask {...look} label={label} verb="Delete" icon={Trash2} tone="danger" title={`Delete ${name}?`} submit={run}>
      <p>{children}</p>
    </Ask>
  );
}
