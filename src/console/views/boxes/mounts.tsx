import { Plus, X } from 'lucide-react';
import { useState } from 'react';
import type { Box } from '../../../api/boxes.js';
import { LIMITS } from '../../../api/limits.js';
import type { VolumeMount } from '../../../api/volumes.js';
import { allItems } from '../../../sdk/pages.js';
import { client, useCan, useLive } from '../../data.js';
import { Button } from '../../ui/actions.js';
import { type Answers, Field, Select } from '../../ui/form.js';

// The parts of a new box that it shares with others: volumes and networks.

async function joinedBoxes(signal: AbortSignal): Promise<Box[]> {
  const boxes = await allItems((page) => client.boxes.list({ ...page, signal }));
  return boxes.filter(({ networks }) => networks.length > 0);
}

/** A network has no record of its own, so the boxes that are on one are all there is to list. */
export const useJoinedBoxes = () => useLive(['networks'], ({ signal }) => joinedBoxes(signal));

export const networksOf = (boxes: Box[]): string[] => [...new Set(boxes.flatMap(({ networks }) => networks))].sort();

function Mount({ names, initial, onRemove }: { names: string[]; initial: string; onRemove(): void }) {
  const mayWrite = useCan()('storage:write');
  const [name, setName] = useState(initial);
  // The path follows the volume's name, until somebody types one.
  const [path, setPath] = useState<string>();
  return (
    <div className="mount">
      <Select label="Volume" name="volumes" value={name} onChange={({ target }) => setName(target.value)}>
        {[...new Set([...names, name])].map((each) => (
          <option key={each}>{each}</option>
        ))}
      </Select>
      <Field
        label="Mounted at"
        name="volume path"
        required
        value={path ?? `/mnt/${name}`}
        onChange={({ target }) => setPath(target.value)}
      />
      <Select label="Access" name="volume access">
        {mayWrite && <option value="write">Read and write</option>}
        <option value="read">Read only</option>
      </Select>
      <Button compact label={`Do not mount ${name}`} icon={X} onClick={onRemove} />
    </div>
  );
}

export function MountFields({ initial }: { initial?: { volume?: string; network?: string } }) {
  const enabled = useCan()('storage:read');
  const volumes = useLive(['volumes', 'all'], () => allItems((page) => client.volumes.list(page)), { enabled });
  const names = volumes.data?.map(({ name }) => name).sort() ?? [];
  const networks = networksOf(useJoinedBoxes().data ?? []);
  const [rows, setRows] = useState(initial?.volume ? [{ key: 0, name: initial.volume }] : []);
  const next = names.find((name) => !rows.some((row) => row.name === name)) ?? names[0];
  return (
    <>
      <Field
        label="Networks"
        name="networks"
        placeholder="None"
        defaultValue={initial?.network}
        choices={networks}
        help="Boxes that share one reach each other's ports. A new name makes a new network."
      />
      {rows.map((row) => (
        <Mount
          key={row.key}
          names={names}
          initial={row.name}
          onRemove={() => setRows(rows.filter((each) => each !== row))}
        />
      ))}
      {next && rows.length < LIMITS.volumesPerBox && (
        <div className="actions start">
          <Button
            label="Mount a volume"
            icon={Plus}
            onClick={() => setRows([...rows, { key: (rows.at(-1)?.key ?? 0) + 1, name: next }])}
          />
        </div>
      )}
    </>
  );
}

export function mountsOf({ all, words }: Answers): { volumes?: VolumeMount[]; networks?: string[] } {
  const volumes = all('volumes').map((name, at) => ({
    name,
    path: all('volume path')[at]?.trim() ?? '',
    read_only: all('volume access')[at] === 'read',
  }));
  const networks = words('networks');
  return { ...(volumes.length > 0 && { volumes }), ...(networks.length > 0 && { networks }) };
}
