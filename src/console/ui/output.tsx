import type { QueryKey, UseQueryResult } from '@tanstack/react-query';
import { FileQuestion } from 'lucide-react';
import { type ReactNode, useLayoutEffect, useRef } from 'react';
import { type Excerpt, SHOWN_BYTES } from '../bytes.js';
import { queries, useLive } from '../data.js';
import { gapNotice, settled, size } from '../text.js';
import type { Transcript } from '../transcript.js';
import { Empty, Loaded } from './states.js';

/** With `follow` it stays at its end, until the reader scrolls away from there. */
export function Output({ label, follow, children }: { label: string; follow?: boolean; children: ReactNode }) {
  const pre = useRef<HTMLPreElement>(null);
  const atEnd = useRef(true);
  useLayoutEffect(() => {
    if (follow && atEnd.current) pre.current?.scrollTo({ top: pre.current.scrollHeight });
  });
  function noteScroll({ scrollTop, scrollHeight, clientHeight }: HTMLElement): void {
    atEnd.current = scrollHeight - scrollTop - clientHeight < 8;
  }
  return (
    // biome-ignore lint/a11y/useSemanticElements: it is no form, and needs a role only to have a name
    <pre
      ref={pre}
      className="output"
      role="group"
      aria-label={label}
      // biome-ignore lint/a11y/noNoninteractiveTabindex: what scrolls must be reachable by keyboard
      tabIndex={0}
      onScroll={(event) => noteScroll(event.currentTarget)}
    >
      {children}
    </pre>
  );
}

interface TranscriptProps<Known> {
  label: string;
  name: QueryKey;
  /** Milliseconds between loads. */
  every: number;
  /** Goes on from where the last load stopped. */
  extend(earlier: Known | undefined, signal: AbortSignal): Promise<Known>;
  /** What to say when there is no output. */
  empty: { soFar: string; atEnd: string };
}

export function LiveTranscript<Known extends Transcript>({
  label,
  name,
  every,
  extend,
  empty,
}: TranscriptProps<Known>) {
  const query = useLive(name, ({ signal }) => extend(queries.getQueryData(name), signal), { every });
  const show = ({ pieces, cut, missingEarlier, ended }: Transcript) => (
    <Output label={label} follow>
      {cut && <em>{'Earlier output is left out.\n'}</em>}
      {missingEarlier > 0 && <mark>{`[${size(missingEarlier)} of that output is missing]`}</mark>}
      {pieces.map((piece) =>
        'text' in piece ? (
          <span key={piece.offset} className={piece.stream}>
            {settled(piece.text)}
          </span>
        ) : (
          <mark key={piece.offset}>{gapNotice(piece.missing)}</mark>
        ),
      )}
      {pieces.length === 0 && !cut && <em>{ended ? empty.atEnd : empty.soFar}</em>}
    </Output>
  );
  return <Loaded query={query}>{show}</Loaded>;
}

function FileText({ excerpt: { text, whole } }: { excerpt: Excerpt }) {
  if (text === undefined)
    return (
      <Empty icon={FileQuestion} title="This is not text">
        Download it to look at it.
      </Empty>
    );
  return (
    <Output label="Contents">
      {text || <em>The file is empty.</em>}
      {!whole && <em>{`\nOnly the first ${size(SHOWN_BYTES)} is shown.`}</em>}
    </Output>
  );
}

export function LoadedText({ query }: { query: UseQueryResult<Excerpt> }) {
  return <Loaded query={query}>{(excerpt) => <FileText excerpt={excerpt} />}</Loaded>;
}
