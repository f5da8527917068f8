import { Download, File as FileIcon, FilePlus, Folder, FolderOpen, FolderPlus, Link2, RotateCw } from 'lucide-react';
import { Link, useLocation, useSearchParams } from 'wouter';
import { hasCode } from '../../../api/errors.js';
import type { FileEntry } from '../../../api/files.js';
import { LIMITS } from '../../../api/limits.js';
import { WORKSPACE } from '../../../protocol/paths.js';
import { chunksOf, saveAs } from '../../bytes.js';
import { client } from '../../client.js';
import { size, to, visible } from '../../text.js';
import { Action, Ask, Delete, UploadFiles } from '../../ui/actions.js';
import { mayReplace } from '../../ui/dialog.js';
import { type Answers, Field } from '../../ui/form.js';
import { List } from '../../ui/list.js';
import { Empty, Loaded } from '../../ui/states.js';
import { None, When } from '../../ui/values.js';
import { filesIfAwake, useFile } from './awake.js';
import { Editor, useHasDraft } from './editor.js';

const ICONS = { file: FileIcon, directory: Folder, symlink: Link2 };
const needs = 'boxes:write';

interface Place {
  id: string;
  path: string;
}

const hrefOf = (id: string, path: string) => to`/boxes/${id}/files?path=${path}`;

function Crumbs({ id, path }: Place) {
  const names = path.split('/').filter(Boolean);
  const steps = names.map((name, at) => ({ name, path: `/${names.slice(0, at + 1).join('/')}` }));
  return (
    <span className="crumbs">
      <Link href={hrefOf(id, '/')} aria-label="The root folder">
        /
      </Link>
      {steps.map((step) => (
        <Link key={step.path} href={hrefOf(id, step.path)}>
          {visible(step.name)}
        </Link>
      ))}
    </span>
  );
}

function Listing({ id, path }: Place) {
  const { files } = client.boxes.at(id);
  const [, navigate] = useLocation();
  const inside = (name: string) => `${path.replace(/\/$/, '')}/${name}`;

  /** Looks in the listing and not with `stat`, whose 404 a browser would log as an error. */
  async function existing(name: string, cursor?: string): Promise<FileEntry | undefined> {
    const { items, next_cursor } = await files.list(path, { limit: LIMITS.pageSize, cursor });
    return items.find((entry) => entry.name === name) ?? (next_cursor ? existing(name, next_cursor) : undefined);
  }

  async function upload(file: File): Promise<void> {
    const old = await existing(file.name);
    if (!old || (await mayReplace(visible(file.name), 'This folder has a file of that name already.')))
      await files.write(inside(file.name), chunksOf(file), {
        mode: old?.type === 'file' ? old.mode & 0o777 : undefined,
        exclusive: !old,
      });
  }

  async function createFile({ exact }: Answers): Promise<void> {
    const name = exact('name');
    await files.write(inside(name), '', { exclusive: true });
    navigate(hrefOf(id, inside(name)));
  }

  function link({ name, type, target }: FileEntry) {
    const Icon = ICONS[type];
    return (
      <Link className="with-icon" href={hrefOf(id, inside(name))}>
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
      <Ask compact label="New file" icon={FilePlus} needs={needs} title="New file" verb="Create" submit={createFile}>
        <Field label="Name" name="name" required />
      </Ask>
      <Ask
        compact
        label="New folder"
        icon={FolderPlus}
        needs={needs}
        title="New folder"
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
      title={<Crumbs id={id} path={path} />}
      aside={tools}
      name={['files', id, path]}
      every={false}
      pageSize={200}
      load={async (page) => (await filesIfAwake(id, page.signal)).list(path, page)}
      keyOf={({ name }) => name}
      columns={[
        { title: 'Name', kind: 'main', cell: link },
        { title: 'Size', cell: (entry) => (entry.type === 'file' ? size(entry.size) : <None />) },
        { title: 'Mode', kind: 'extra', cell: ({ mode }) => <code>{mode.toString(8).padStart(3, '0')}</code> },
        { title: 'Changed', kind: 'extra', cell: ({ modified_at }) => <When time={modified_at} /> },
        { title: 'Actions', kind: 'actions', cell: actions },
      ]}
      empty={
        <Empty icon={FolderOpen} title="This folder is empty" command={`sandpen box cp ./project ${id}:${WORKSPACE}`} />
      }
    />
  );
}

export function Files({ id }: { id: string }) {
  const path = useSearchParams()[0].get('path') || WORKSPACE;
  const query = useFile(['entry', id, path], (files, options) => files.stat(path, options));
  const isFile = query.data && query.data.type !== 'directory' && !hasCode(query.error, 'not_found');
  // A draft stays on show, whatever has become of its file.
  if (useHasDraft(id, path) || isFile)
    return <Editor key={path} id={id} path={path} mode={query.data?.mode} title={<Crumbs id={id} path={path} />} />;
  return <Loaded query={query}>{() => <Listing id={id} path={path} />}</Loaded>;
}
