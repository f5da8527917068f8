import { ArrowDown, ArrowUp, Download, FastForward, Play, Plus, RotateCcw, Square, Trash2 } from 'lucide-react';
import { type KeyboardEvent, useState } from 'react';
import type { CodeContext } from '../../../api/code.js';
import { chunksOf, saveAs } from '../../bytes.js';
import { client, useLive } from '../../data.js';
import { Action, Ask, Button, Delete } from '../../ui/actions.js';
import { Table } from '../../ui/list.js';
import { Card } from '../../ui/page.js';
import { Snippet, Warning } from '../../ui/states.js';
import { State } from '../../ui/values.js';
import {
  type Cell,
  cellsOf,
  interrupt,
  isBusy,
  newCell,
  type Run,
  runCells,
  runs,
  setCells,
  unsaved,
  useCells,
} from './cells.js';
import { Outputs } from './outputs.js';

/** Each has a context of its own name. */
const LANGUAGES = ['python', 'javascript', 'typescript', 'bash'];

/** All cells as one text, with the marks between them that editors know. */
const scriptOf = (cells: Cell[]) =>
  cells
    .map(({ context, language, code }) => `${language.endsWith('script') ? '//' : '#'} %% ${context}\n${code}\n`)
    .join('\n');

interface CellProps {
  box: string;
  cell: Cell;
  number: number;
  run: Run | undefined;
  /** The language of each context that it may run in. */
  contexts: Map<string, string>;
  /** It takes the focus when it appears. */
  isNew: boolean;
  add(after: Cell): void;
}

function CellView({ box, cell, number, run, contexts, isNew, add }: CellProps) {
  const change = (changes: Partial<Cell>) =>
    setCells(
      box,
      cellsOf(box).map((each) => (each.id === cell.id ? { ...each, ...changes } : each)),
    );
  const others = () => cellsOf(box).filter(({ id }) => id !== cell.id);
  const moveTo = (at: number) => setCells(box, others().toSpliced(at, 0, cell));
  const remove = async () => setCells(box, others());
  const isLast = number === cellsOf(box).length;

  function onKeyDown(event: KeyboardEvent<HTMLTextAreaElement>): void {
    const { key, shiftKey, ctrlKey, metaKey, nativeEvent, currentTarget } = event;
    if (key !== 'Enter' || nativeEvent.isComposing || !(shiftKey || ctrlKey || metaKey)) return;
    event.preventDefault();
    runCells(box, [cell]);
    if (!shiftKey) return;
    if (isLast) add(cell);
    else currentTarget.closest('li')?.nextElementSibling?.querySelector('textarea')?.focus();
  }

  return (
    <li className="card cell">
      <header>
        {isBusy(run) ? (
          <Button compact label={`Interrupt cell ${number}`} icon={Square} onClick={() => interrupt(box)} />
        ) : (
          <Button compact label={`Run cell ${number}`} icon={Play} onClick={() => runCells(box, [cell])} />
        )}
        <select
          aria-label={`Context of cell ${number}`}
          value={cell.context}
          onChange={({ target: { value } }) =>
            change({ context: value, language: contexts.get(value) ?? cell.language })
          }
        >
          {[...new Set([...contexts.keys(), cell.context])].map((name) => (
            <option key={name}>{name}</option>
          ))}
        </select>
        <small>
          {run && isBusy(run) ? <State state={run.state} /> : run?.count !== undefined && `[${run.count}]`}
          {run && run.code !== cell.code && ' edited since'}
        </small>
        {number > 1 && (
          <Button compact label={`Move cell ${number} up`} icon={ArrowUp} onClick={() => moveTo(number - 2)} />
        )}
        {!isLast && (
          <Button compact label={`Move cell ${number} down`} icon={ArrowDown} onClick={() => moveTo(number)} />
        )}
        {isBusy(run) ? null : cell.code.trim() ? (
          <Delete compact name={`cell ${number}`} run={remove}>
            Its code is gone for good. What it did in the box stays.
          </Delete>
        ) : (
          <Button compact label={`Delete cell ${number}`} icon={Trash2} onClick={remove} />
        )}
      </header>
      <textarea
        className="mono"
        aria-label={`Cell ${number}`}
        placeholder="Shift+Enter runs the cell"
        rows={cell.code.split('\n').length}
        spellCheck={false}
        autoCapitalize="off"
        // biome-ignore lint/a11y/noAutofocus: the person has just asked for this cell
        autoFocus={isNew}
        value={cell.code}
        onChange={({ target }) => change({ code: target.value })}
        onKeyDown={onKeyDown}
      />
      {run && <Outputs run={run} />}
    </li>
  );
}

function Contexts({ box, items }: { box: string; items: CodeContext[] }) {
  if (items.length === 0) return null;
  const restart = ({ id }: CodeContext) => (
    <Ask
      compact
      label={`Restart ${id}`}
      verb="Restart"
      icon={RotateCcw}
      title={`Restart ${id}?`}
      submit={async () => (await client.boxes.get(box)).contexts.restart(id)}
    >
      <p>It forgets its variables, for everybody who uses it. Your cells stay.</p>
    </Ask>
  );
  return (
    <Card flush title="Contexts">
      <Table
        items={items}
        keyOf={({ id }) => id}
        columns={[
          { title: 'Name', kind: 'main', cell: ({ id }) => <b>{id}</b> },
          { title: 'Language', kind: 'extra', cell: ({ language }) => language },
          {
            title: 'Variables',
            cell: ({ state }) =>
              state === 'lost' ? <State state="failed">lost</State> : <State state="active">kept</State>,
          },
        ]}
        actions={restart}
      />
    </Card>
  );
}

export function Notebook({ box, name }: { box: string; name: string }) {
  const cells = useCells(box);
  const known = runs.useValue();
  const [added, setAdded] = useState<string>();
  const query = useLive(['contexts', box], async (options) =>
    (await client.boxes.get(box, options)).contexts.list(options),
  );
  const started = query.data?.items ?? [];
  const contexts = new Map([
    ...LANGUAGES.map((each) => [each, each] as const),
    ...started.map(({ id, language }) => [id, language] as const),
  ]);

  function add(like: Cell | undefined): void {
    const cell = newCell(like);
    setCells(box, [...cellsOf(box), cell]);
    setAdded(cell.id);
  }

  return (
    <>
      {unsaved.useValue().includes(box) && (
        <Warning>
          {isSecureContext
            ? 'The browser has no room to keep these cells.'
            : 'Without TLS, the browser cannot keep these cells.'}{' '}
          Download them before you leave.
        </Warning>
      )}
      <div className="toolbar">
        <p className="muted">
          Code runs in the box, and keeps its variables. Your cells are kept in this browser until you sign out.
        </p>
        <div className="actions">
          <Action
            label="Download the cells"
            icon={Download}
            run={() => saveAs(`${name}-cells.txt`, chunksOf(new Blob([scriptOf(cells)])))}
          />
          <Button label="Run all" icon={FastForward} onClick={() => runCells(box, cells)} />
        </div>
      </div>
      <ol className="stack">
        {cells.map((cell, at) => (
          <CellView
            key={cell.id}
            box={box}
            cell={cell}
            number={at + 1}
            run={known[cell.id]}
            contexts={contexts}
            isNew={cell.id === added}
            add={add}
          />
        ))}
      </ol>
      <div className="actions">
        <Button label="Add a cell" icon={Plus} onClick={() => add(cells.at(-1))} />
      </div>
      <Contexts box={box} items={started} />
    </>
  );
}

/** What was typed for a box that is gone, to be copied elsewhere. */
export function OrphanedCells({ box }: { box: string }) {
  const cells = useCells(box).filter(({ code }) => code.trim() !== '');
  if (cells.length === 0) return null;
  const discard = (
    <Delete name="these cells" run={async () => setCells(box, [])}>
      Their code is gone for good.
    </Delete>
  );
  return (
    <Card title="The cells that you typed for it" aside={discard}>
      <Snippet text={scriptOf(cells)} />
    </Card>
  );
}
