import { Download, Save, Undo2 } from 'lucide-react';
import type { ReactNode } from 'react';
import { hasCode, ignore } from '../../../api/errors.js';
import type { FileEntry } from '../../../api/files.js';
import { excerptOf, saveAs } from '../../bytes.js';
import { client } from '../../client.js';
import { queries, useCan } from '../../data.js';
import { visible } from '../../text.js';
import { Action, Ask } from '../../ui/actions.js';
import { confirmed, mayReplace } from '../../ui/dialog.js';
import { LoadedText } from '../../ui/output.js';
import { Card } from '../../ui/page.js';
import { createStore } from '../../ui/store.js';
import { toast } from '../../ui/toasts.js';
import { useFile } from './awake.js';

interface Draft {
  text: string;
  /** The file's text when the typing began. */
  base: string;
  /** The file's mode then, in case it must be made again. */
  mode: number | undefined;
}

/** What has been typed and not saved, by box and path. A draft outlives a visit to another view. */
const drafts = createStore<Record<string, Draft | undefined>>({});
addEventListener('beforeunload', (event) => Object.values(drafts.get()).some(Boolean) && event.preventDefault());

const placeOf = (id: string, path: string) => `${id}:${path}`;

export const useHasDraft = (id: string, path: string): boolean => drafts.useValue()[placeOf(id, path)] !== undefined;

/** A text area knows only \n. A file that mixes line ends could not be given back as it was. */
function lineEndOf(text: string): '\n' | '\r\n' | undefined {
  if (!text.includes('\r')) return '\n';
  return /[\r\n]/.test(text.replaceAll('\r\n', '')) ? undefined : '\r\n';
}

interface EditorProps {
  id: string;
  path: string;
  mode: number | undefined;
  title: ReactNode;
}

export function Editor({ id, path, mode, title }: EditorProps) {
  const { files } = client.boxes.at(id);
  const can = useCan();
  const name = path.slice(path.lastIndexOf('/') + 1);
  const place = placeOf(id, path);
  const query = useFile(['file', id, path], async (awake, options) => excerptOf(await awake.stream(path, options)));
  const draft = drafts.useValue()[place];
  const setDraft = (next: Draft | undefined) => drafts.set({ ...drafts.get(), [place]: next });
  const discard = async () => setDraft(undefined);

  async function mayWrite(entry: FileEntry | undefined, base: string): Promise<boolean> {
    if (!entry) {
      const why = 'It has been moved or deleted in the box since you began.';
      return confirmed({ title: `Create ${visible(name)} again?`, why, verb: 'Create', tone: 'primary' });
    }
    const { text, whole } = await excerptOf(await files.stream(path));
    return (whole && text === base) || mayReplace(visible(name), 'It has changed in the box since you began.');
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

  const base = draft?.base ?? (query.data?.whole ? query.data.text : undefined);
  const isEditable = base !== undefined && lineEndOf(base) && can('boxes:write');
  const content =
    isEditable && (draft || !query.error || hasCode(query.error, 'unreachable')) ? (
      <textarea
        className="editor"
        aria-label={`Contents of ${visible(path)}`}
        wrap="off"
        spellCheck={false}
        value={draft?.text ?? base.replaceAll('\r\n', '\n')}
        onChange={({ target }) => setDraft({ text: target.value, base, mode: draft?.mode ?? mode })}
      />
    ) : (
      <LoadedText query={query} />
    );

  const tools = (
    <>
      <Action label="Download" icon={Download} run={async () => saveAs(name, await files.stream(path))} />
      {draft && (
        <Ask label="Discard" icon={Undo2} title="Discard your changes?" submit={discard}>
          <p>The file stays as it is in the box.</p>
        </Ask>
      )}
      {draft && <Action label="Save" icon={Save} tone="primary" run={save} />}
    </>
  );
  return (
    <Card flush title={title} aside={tools}>
      {content}
    </Card>
  );
}
