import type { UseQueryResult } from '@tanstack/react-query';
import { Check, CircleAlert, Copy, type LucideIcon, TriangleAlert } from 'lucide-react';
import { Component, type ReactNode, useRef, useState } from 'react';
import { hasCode, messageOf, SandpenError } from '../../api/errors.js';

/** Text to be pasted elsewhere. */
export function Snippet({ text }: { text: string }) {
  const [copied, setCopied] = useState(false);
  const code = useRef<HTMLElement>(null);

  async function copy(): Promise<void> {
    if (code.current) getSelection()?.selectAllChildren(code.current);
    // Without TLS there is no `navigator.clipboard`, so fall back on `execCommand`.
    await (navigator.clipboard?.writeText(text) ?? Promise.reject()).catch(() => document.execCommand('copy'));
    setCopied(true);
    setTimeout(() => setCopied(false), 1500);
  }

  return (
    <div className="snippet">
      <code ref={code}>{text}</code>
      <button type="button" className="button quiet" aria-label={copied ? 'Copied' : 'Copy'} onClick={copy}>
        {copied ? <Check /> : <Copy />}
      </button>
    </div>
  );
}

export function Problem({ error, children }: { error: unknown; children?: ReactNode }) {
  return (
    <div className="notice bad" role="alert">
      <CircleAlert />
      <div>
        <p>{messageOf(error)}</p>
        {error instanceof SandpenError && <p className="hint">{error.hint}</p>}
      </div>
      {children}
    </div>
  );
}

export function Warning({ children }: { children: ReactNode }) {
  return (
    <div className="notice warn">
      <TriangleAlert />
      <p>{children}</p>
    </div>
  );
}

export function Loading() {
  return (
    <div className="loading" role="status" aria-label="Loading">
      <i />
      <i />
      <i />
    </div>
  );
}

interface EmptyProps {
  icon: LucideIcon;
  title: string;
  /** The command that would fill the view. */
  command?: string;
  action?: ReactNode;
  children?: ReactNode;
}

export function Empty({ icon: Icon, title, command, action, children }: EmptyProps) {
  return (
    <div className="empty">
      <Icon />
      <strong>{title}</strong>
      {children && <p>{children}</p>}
      {command && <Snippet text={command} />}
      {action}
    </div>
  );
}

/** While the server is unreachable, the last data stays on screen. */
export function Loaded<Data>({ query, children }: { query: UseQueryResult<Data>; children(data: Data): ReactNode }) {
  const { data, error, refetch } = query;
  if (data !== undefined && (!error || hasCode(error, 'unreachable'))) return children(data);
  if (!error) return <Loading />;
  return (
    <Problem error={error}>
      <button type="button" className="button" onClick={() => refetch()}>
        Try again
      </button>
    </Problem>
  );
}

/** Keeps a fault in one view from blanking the page. After a server upgrade, a view's lazy chunk may be gone. */
export class ErrorBoundary extends Component<{ children: ReactNode }, { error?: unknown }> {
  override state: { error?: unknown } = {};

  static getDerivedStateFromError(error: unknown) {
    return { error };
  }

  override render() {
    if (!this.state.error) return this.props.children;
    return (
      <Problem error={this.state.error}>
        <button type="button" className="button" onClick={() => location.reload()}>
          Reload
        </button>
      </Problem>
    );
  }
}
