import type { UseQueryResult } from '@tanstack/react-query';
import {
  Download,
  File as FileIcon,
  FilePlus,
  Folder,
  FolderOpen,
  FolderPlus,
  Link2,
  RotateCw,
  Save,
  Undo2,
} from 'lucide-react';
import { type ReactNode, useEffect, useEffectEvent, useRef } from 'react';
import { Link, useLocation, useSearchParams } from 'wouter';
import type { Box } from '../../../api/boxes.js';
import { hasCode, ignore, SandpenError } from '../../../api/errors.js';
import type { FileEntry } from '../../../api/files.js';
import type { Scope } from '../../../api/scopes.js';
import { WORKSPACE } from '../../../protocol/paths.js';
import type { Files as FileClient } from '../../../sdk/files.js';
import { allItems } from '../../../sdk/pages.js';
import { chunksOf, excerptOf, saveAs } from '../../bytes.js';
import { client, queries, useCan, useLive } from '../../data.js';
import { size, to, visible } from '../../text.js';
import { Action, Ask, Button, Delete, UploadFiles, useWork } from '../../ui/actions.js';
import { confirmed, mayReplace } from '../../ui/dialog.js';
import { type Answers, Field } from '../../ui/form.js';
import { askBeforeLeaving } from '../../ui/leaving.js';
import { List } from '../../ui/list.js';
import { LoadedText } from '../../ui/output.js';
import { Card } from '../../ui/page.js';
import { Empty, Loaded, Warning } from '../../ui/states.js';
import { createStore } from '../../ui/store.js';
import { toast } from '../../ui/toasts.js';
import { None, When } from '../../ui/values.js';
import { awakeBox } from './awake.js';

/** Where the files are: in a box, or in a volume. */
export interface FileSource {
  id: string;
  noun: 'box' | 'volume';
  files: FileClient;
  /** The same files, for a load that nobody asked for. It may refuse. */
  ready(signal: AbortSignal): Promise<FileClient>;
  /** The folder to start in. */
  root: string;
  href(path: string): string;
  /** The scope that a change needs. */
  needs: Scope;
  /** The command that would fill an empty folder. */
  fillCommand: string;
  /** While this is set nothing is loaded, and it is shown in place of all but an open editor. */
  asleep?: ReactNode;
  onTyping?(): void;
}

interface Place {
  source: FileSource;
  path: string;
}

/** It does not poll, which would keep a box awake. */
function useFile<Data>(
  kind: string,
  { source: { id, ready, asleep }, path }: Place,
  load: (files: FileClient, options: { signal: AbortSignal }) => Promise<Data>,
): UseQueryResult<Data> {
  return useLive([kind, id, path], async (options) => load(await ready(options.signal), options), { enabled: !asleep });
}

/** Ctrl+S, or Cmd+S, in place of the browser's own saving of the page. */
function useSaveKey(save: () => void): void {
  const onKey = useEffectEvent((event: KeyboardEvent) => {
    if (event.key.toLowerCase() !== 's' || !(event.ctrlKey || event.metaKey) || event.altKey || event.shiftKey) return;
    event.preventDefault();
    if (!document.querySelector('dialog[open]')) save();
  });
  useEffect(() => {
    addEventListener('keydown', onKey);
    return () => removeEventListener('keydown', onKey);
  }, []);
}

interface Draft {
  text: string;
  /** The file's text when the typing began. */
  base: string;
  /** The file's mode then, in case it must be made again. */
  mode: number | undefined;
}

/** What has been typed and not saved, by box and path. A draft outlives a visit to another view. */
const drafts = createStore<Record<string, Draft | undefined>>({});
askBeforeLeaving(() => Object.values(drafts.get()).some(Boolean));

const placeOf = (id: string, path: string) => `${id}:${path}`;

const useHasDraft = (id: string, path: string): boolean => drafts.useValue()[placeOf(id, path)] !== undefined;

/** A text area knows only \n. A file that mixes line ends could not be given back as it was. */
function lineEndOf(text: string): '\n' | '\r\n' | undefined {
  if (!text.includes('\r')) return '\n';
  return /[\r\n]/.test(text.replaceAll('\r\n', '')) ? undefined : '\r\n';
}

function Editor({ source, path, mode }: Place & { mode: number | undefined }) {
  const { id, noun, files, needs, asleep, onTyping } = source;
  const can = useCan();
  const [saving, perform] = useWork();
  const name = path.slice(path.lastIndexOf('/') + 1);
  const place = placeOf(id, path);
  const query = useFile('file', { source, path }, async (awake, options) =>
    excerptOf(await awake.stream(path, options)),
  );
  const draft = drafts.useValue()[place];
  const setDraft = (next: Draft | undefined) => drafts.set({ ...drafts.get(), [place]: next });
  const discard = async () => setDraft(undefined);

  async function mayWrite(entry: FileEntry | undefined, base: string): Promise<boolean> {
    if (!entry) {
      const why = `It has been moved or deleted in the ${noun} since you began.`;
      return confirmed({ title: `Create ${visible(name)} again?`, why, verb: 'Create', tone: 'primary' });
    }
    const { text, whole } = await excerptOf(await files.stream(path));
    return (whole && text === base) || mayReplace(visible(name), `It has changed in the ${noun} since you began.`);
  }

  async function save(): Promise<void> {
    if (!draft) return;
    const entry = await files.stat(path).catch(ignore('not_found'));
    if (!(await mayWrite(entry, draft.base))) return;
    const text = draft.text.replaceAll('\n', lineEndOf(draft.base) ?? '\n');
    const saved = await files.write(path, text, {
      mode: (entry?.mode ?? draft.mode ?? 0o644) & 0o777,
      exclusive: !entry,
    });
    queries.setQueryData(['entry', id, path], saved);
    queries.setQueryData(['file', id, path], { text, whole: true });
    const later = drafts.get()[place];
    setDraft(later && later !== draft ? { ...later, base: text } : undefined);
    toast('Saved.');
  }

  useSaveKey(() => saving || perform(save));

  if (asleep && !draft && !query.data) return asleep;
  const base = draft?.base ?? (query.data?.whole ? query.data.text : undefined);
  const isEditable = base !== undefined && lineEndOf(base) && can(needs);
  const content =
    isEditable && (draft || !query.error || hasCode(query.error, 'unreachable', 'wrong_state')) ? (
      <textarea
        className="editor"
        aria-label={`Contents of ${visible(path)}`}
        wrap="off"
        spellCheck={false}
        value={draft?.text ?? base.replaceAll('\r\n', '\n')}
        onChange={({ target }) => {
          setDraft({ text: target.value, base, mode: draft?.mode ?? mode });
          onTyping?.();
        }}
      />
    ) : (
      <LoadedText query={query} />
    );

  const tools = (
    <>
      {asleep && <small>Saving or downloading wakes the {noun}.</small>}
      <Action label="Download" icon={Download} run={async () => saveAs(name, await files.stream(path))} />
      {draft && (
        <Ask label="Discard" icon={Undo2} title="Discard your changes?" submit={discard}>
          <p>The file stays as it is in the {noun}.</p>
        </Ask>
      )}
      {draft && <Button label="Save" icon={Save} tone="primary" busy={saving} onClick={() => perform(save)} />}
    </>
  );
  return (
    <Card flush title={<Crumbs source={source} path={path} />} aside={tools}>
      {base !== undefined && !lineEndOf(base) && <Warning>It mixes line ends, so it cannot be edited here.</Warning>}
      {content}
    </Card>
  );
}

const ICONS = { file: FileIcon, directory: Folder, symlink: Link2 };

function Crumbs({ source: { href }, path }: Place) {
  const names = path.split('/').filter(Boolean);
  const steps = names.map((name, at) => ({ name, path: `/${names.slice(0, at + 1).join('/')}` }));
  return (
    <span className="crumbs">
      <Link href={href('/')} aria-label="The root folder">
        /
      </Link>
      {steps.map((step) => (
        <Link key={step.path} href={href(step.path)}>
          {visible(step.name)}
        </Link>
      ))}
    </span>
  );
}

function Listing({ source, path }: Place) {
  const { id, files, ready, href, needs, fillCommand } = source;
  const [, navigate] = useLocation();
  const inside = (name: string) => `${path.replace(/\/$/, '')}/${name}`;

  /** Looks in the listing and not with `stat`, whose 404 a browser would log as an error. */
  async function existing(name: string): Promise<FileEntry | undefined> {
    return (await allItems((page) => files.list(path, page))).find((entry) => entry.name === name);
  }

  async function upload(file: File): Promise<boolean> {
    const old = await existing(file.name);
    if (old?.type === 'directory') throw new SandpenError('already_exists', 'There is a folder of that name.');
    if (old && !(await mayReplace(visible(file.name), 'This folder has a file of that name already.'))) return false;
    await files.write(inside(file.name), chunksOf(file), {
      mode: old?.type === 'file' ? old.mode & 0o777 : undefined,
      exclusive: !old,
    });
    return true;
  }

  async function createFile({ exact }: Answers): Promise<void> {
    const name = exact('name');
    await files.write(inside(name), '', { exclusive: true });
    navigate(href(inside(name)));
  }

  function link({ name, type, target }: FileEntry) {
    const Icon = ICONS[type];
    return (
      <Link className="with-icon" href={href(inside(name))}>
        <Icon /> {visible(name)} {target && <None>→ {visible(target)}</None>}
      </Link>
    );
  }

  function actions({ name, type }: FileEntry) {
    return (
      <>
        {type === 'file' && (
          <Action
            compact
            label={`Download ${visible(name)}`}
            icon={Download}
            run={async () => saveAs(name, await files.stream(inside(name)))}
          />
        )}
        <Delete
          compact
          name={visible(name)}
          needs={needs}
          run={() => files.remove(inside(name), { recursive: type === 'directory' })}
        >
          {type === 'directory' ? 'The folder, and all that is in it, is gone for good.' : 'It is gone for good.'}
        </Delete>
      </>
    );
  }

  const tools = (
    <>
      <Action compact label="Refresh" icon={RotateCw} run={() => files.stat(path)} />
      <Ask compact label="New file" icon={FilePlus} needs={needs} verb="Create" submit={createFile}>
        <Field label="Name" name="name" required />
      </Ask>
      <Ask
        compact
        label="New folder"
        icon={FolderPlus}
        needs={needs}
        verb="Create"
        submit={({ exact }) => files.mkdir(inside(exact('name')))}
      >
        <Field label="Name" name="name" required />
      </Ask>
      <UploadFiles needs={needs} send={upload} />
    </>
  );

  return (
    <List
      title={<Crumbs source={source} path={path} />}
      aside={tools}
      name={['files', id, path]}
      pageSize={200}
      load={async (page) => (await ready(page.signal)).list(path, page)}
      keyOf={({ name }) => name}
      columns={[
        { title: 'Name', kind: 'main', cell: link },
        { title: 'Size', cell: (entry) => (entry.type === 'file' ? size(entry.size) : <None />) },
        { title: 'Mode', kind: 'extra', cell: ({ mode }) => <code>{mode.toString(8).padStart(3, '0')}</code> },
        { title: 'Changed', kind: 'extra', cell: ({ modified_at }) => <When time={modified_at} /> },
      ]}
      actions={actions}
      empty={<Empty icon={FolderOpen} title="This folder is empty" command={fillCommand} />}
    />
  );
}

export function FileBrowser({ source }: { source: FileSource }) {
  const path = useSearchParams()[0].get('path') || source.root;
  const query = useFile('entry', { source, path }, (files, options) => files.stat(path, options));
  const isFile = query.data && query.data.type !== 'directory' && !hasCode(query.error, 'not_found');
  // A draft stays on show, whatever has become of its file.
  if (useHasDraft(source.id, path) || isFile)
    return <Editor key={path} source={source} path={path} mode={query.data?.mode} />;
  return source.asleep ?? <Loaded query={query}>{() => <Listing source={source} path={path} />}</Loaded>;
}

/** `asleep` is shown while the box does not run. */
export function Files({ box: { id, state, idle_timeout }, asleep }: { box: Box; asleep: ReactNode }) {
  const usedAt = useRef(0);

  const ready = async (signal: AbortSignal) => (await awakeBox(id, signal)).files;

  /** Typing is use, which the server hears of through a request a few times in each idle timeout. */
  function onTyping(): void {
    if (!idle_timeout || Date.now() - usedAt.current < (idle_timeout * 1000) / 4) return;
    usedAt.current = Date.now();
    ready(AbortSignal.timeout(idle_timeout * 1000))
      .then((files) => files.stat('/'))
      .catch(() => {});
  }

  const source: FileSource = {
    id,
    noun: 'box',
    files: client.boxes.at(id).files,
    ready,
    root: WORKSPACE,
    href: (path) => to`/boxes/${id}/files?path=${path}`,
    needs: 'boxes:write',
    fillCommand: `sandpen box cp ./project ${id}:${WORKSPACE}`,
    asleep: state === 'running' ? undefined : asleep,
    onTyping,
  };
  return <FileBrowser source={source} />;
}
