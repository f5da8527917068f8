import { GitCompareArrows, RotateCw } from 'lucide-react';
import { useMemo, useState } from 'react';
import { Link, useSearchParams } from 'wouter';
import type { Terminal } from '../../../api/terminals.js';
import { client } from '../../client.js';
import { useLive } from '../../data.js';
import { counted, to, visible } from '../../text.js';
import { Button } from '../../ui/actions.js';
import { Output } from '../../ui/output.js';
import { Card } from '../../ui/page.js';
import { Empty, Loaded, Warning } from '../../ui/states.js';
import { type FileDiff, filesOf } from './diff.js';

const SHOWN_FILES = 300;
const SHOWN_LINES = 5000;
/** More files than this, or a file with more lines, start folded. */
const OPEN_FILES = 20;
const OPEN_LINES = 300;
const TONES: Record<string, string> = { '+': 'good', '-': 'bad', '@': 'busy' };

function Change({ file: { path, lines, added, removed }, folded }: { file: FileDiff; folded: boolean }) {
  const [open, setOpen] = useState(!folded && lines.length <= OPEN_LINES);
  const numbered = lines.slice(0, SHOWN_LINES).map((text, number) => ({ text, number }));
  return (
    <details className="change" open={open} onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>
        <code>{visible(path)}</code>
        <span className="good">+{added}</span>
        <span className="bad">−{removed}</span>
      </summary>
      {open && (
        <Output label={`Changes to ${visible(path)}`}>
          {numbered.map(({ text, number }) => (
            <span key={number} className={TONES[text.charAt(0)]}>{`${text}\n`}</span>
          ))}
          {lines.length > SHOWN_LINES && <em>{counted(lines.length - SHOWN_LINES, 'more line')}</em>}
        </Output>
      )}
    </details>
  );
}

function Diff({ terminal, diff, truncated }: { terminal: string; diff: string; truncated: boolean }) {
  const files = useMemo(() => filesOf(diff), [diff]);
  if (files.length === 0)
    return (
      <Empty icon={GitCompareArrows} title="Nothing has changed" command={`sandpen terminal send ${terminal} TASK`} />
    );
  return (
    <>
      {(truncated || files.length > SHOWN_FILES) && <Warning>There are more changes than can be shown here.</Warning>}
      {files.slice(0, SHOWN_FILES).map((file) => (
        <Change key={`${file.path} ${file.added}`} file={file} folded={files.length > OPEN_FILES} />
      ))}
    </>
  );
}

/** Each request starts a helper box, so this loads again only when the status changes, or on request. */
export function Changes({ terminal: { id, workspace, workdir, status } }: { terminal: Terminal }) {
  const path = useSearchParams()[0].get('repo') ?? workdir;
  const repos = useLive(['repos', workspace], (options) => client.workspaces.repos(workspace ?? '', options), {
    every: false,
    enabled: workspace !== null,
  });
  const query = useLive(['diff', path, status], (options) => client.workspaces.diff(path, options), { every: false });
  const others = repos.data?.items.filter((repo) => repo.path !== workdir) ?? [];
  return (
    <>
      {others.length > 0 && (
        <nav className="chips" aria-label="Repos">
          {[{ name: 'Its folder', path: workdir, branch: null }, ...others].map((repo) => (
            <Link
              key={repo.path}
              href={to`/terminals/${id}/changes?repo=${repo.path}`}
              aria-current={repo.path === path}
            >
              {visible(repo.name)} {repo.branch && <span>{visible(repo.branch)}</span>}
            </Link>
          ))}
        </nav>
      )}
      <Card
        flush
        title="Since the last commit"
        aside={<Button label="Refresh" icon={RotateCw} busy={query.isFetching} onClick={() => query.refetch()} />}
      >
        <Loaded query={query}>{(changes) => <Diff terminal={id} {...changes} />}</Loaded>
      </Card>
    </>
  );
}
