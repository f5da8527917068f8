import type { Box } from '../../../api/boxes.js';
import type { Sample } from '../../../api/usage.js';
import { client } from '../../client.js';
import { useLive } from '../../data.js';
import { counted, size, span } from '../../text.js';
import { Card } from '../../ui/page.js';
import { Plot } from '../../ui/plot.js';
import { Snippet } from '../../ui/snippet.js';
import { Loaded } from '../../ui/states.js';
import { Facts, Meter, Tags, When } from '../../ui/values.js';
import { nameOf } from './controls.js';

const FATES = { pause: 'paused', stop: 'stopped', delete: 'deleted' };

function Plots({ samples }: { samples: Sample[] }) {
  const newest = samples.at(-1);
  if (!newest) return null;
  const series = (field: 'cpu_used' | 'memory_used') =>
    samples.map((sample) => ({ time: Date.parse(sample.time), value: sample[field] }));
  return (
    <div className="halves">
      <Plot
        label="CPU"
        points={series('cpu_used')}
        limit={newest.cpu_count}
        of={counted(newest.cpu_count, 'CPU')}
        format={(cpus) => `${Math.round((100 * cpus) / newest.cpu_count)}%`}
      />
      <Plot
        label="Memory"
        points={series('memory_used')}
        limit={newest.memory_total}
        of={size(newest.memory_total)}
        format={size}
      />
    </div>
  );
}

export function Details({ box }: { box: Box }) {
  const running = box.state === 'running';
  const metrics = useLive(['metrics', box.id], (options) => client.boxes.at(box.id).metrics(options), {
    enabled: running,
  });
  const newest = running ? metrics.data?.items.at(-1) : undefined;
  const labels = Object.entries(box.labels).map(([name, value]) => `${name}=${value}`);
  return (
    <>
      {running && <Loaded query={metrics}>{({ items }) => <Plots samples={items} />}</Loaded>}
      <div className="halves">
        <Card title="Details">
          <Facts
            facts={{
              Id: <code>{box.id}</code>,
              Image: box.image,
              Environment: box.environment,
              Limits:
                [
                  box.cpus && counted(box.cpus, 'CPU'),
                  box.memory && `${size(box.memory)} memory`,
                  box.disk && `${size(box.disk)} disk`,
                ]
                  .filter(Boolean)
                  .join(', ') || 'none',
              Labels: labels.length > 0 && <Tags items={labels} />,
              Deadline: box.deadline && (
                <>
                  {FATES[box.deadline.action]} <When time={box.deadline.at} />
                </>
              ),
              Pauses: box.idle_timeout ? `after ${span(box.idle_timeout)} idle` : 'not for being idle',
              Stops: box.stop_after ? `after ${span(box.stop_after)} paused` : 'never',
              Deleted: box.throwaway ? 'when its client leaves' : box.delete_at && <When time={box.delete_at} />,
              Created: <When time={box.created_at} />,
            }}
          />
          {newest && (
            <Meter
              label={box.disk ? 'Disk' : 'Disk, shared with the host'}
              used={newest.disk_used}
              total={newest.disk_total}
            >
              {size(newest.disk_used)} of {size(newest.disk_total)}
            </Meter>
          )}
        </Card>
        <Card title="Access">
          <Facts
            facts={{
              Hosts: <Tags items={box.allow} none="none" />,
              Denied: box.deny.length > 0 && <Tags items={box.deny} />,
              Ports: box.public_ports && 'need no ticket, where the server allows that',
              Secrets: <Tags items={box.secrets} none="none" />,
              Variables: <Tags items={box.env_names} none="none" />,
            }}
          />
          <Snippet text={`sandpen box exec ${nameOf(box)} -it -- bash`} />
        </Card>
      </div>
    </>
  );
}
