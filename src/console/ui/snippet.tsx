import { Check, Copy } from 'lucide-react';
import { useRef, useState } from 'react';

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
