import { Ban, Download } from 'lucide-react';
import { Link } from 'wouter';
import type { Run } from '../../../api/runs.js';
import { isOver } from '../../../api/skill-terms.js';
import { excerptOf } from '../../bytes.js';
import { client } from '../../client.js';
import { queries, useCan, useLive } from '../../data.js';
import { between, short, size, to } from '../../text.js';
import { append, startingAt, type Transcript } from '../../transcript.js';
import { Action, Ask } from '../../ui/actions.js';
import { LoadedText, TranscriptOutput } from '../../ui/output.js';
import { Card, Page } from '../../ui/page.js';
import { Loaded, Problem } from '../../ui/states.js';
import { Facts, State, Tags, When } from '../../ui/values.js';
import { downloadObject } from '../storage.js';
import { fileNameOf } from './runs.js';

async function extend(id: string, earlier: Transcript | undefined, signal: AbortSignal): Promise<Transcript> {
  if (earlier?.ended) return earlier;
  let transcript = earlier ?? startingAt(0);
  const { offset } = transcript;
  const { text, dropped, next_offset, ended } = await client.sandbox.logs(id, { offset, signal });
  if (dropped > 0) transcript = append(transcript, { offset, missing: dropped });
  if (text) transcript = append(transcript, { offset: offset + dropped, stream: 'stdout', text });
  return { ...transcript, offset: next_offset, ended };
}

export function Logs({ id }: { id: string }) {
  const key = ['logs', id];
  const query = useLive(key, ({ signal }) => extend(id, queries.getQueryData(key), signal), { every: 1000 });
  return (
    <Loaded query={query}>
      {(transcript) => (
        <TranscriptOutput
          label="Logs"
          transcript={transcript}
          empty={transcript.ended ? 'It logged nothing.' : 'No logs yet.'}
        />
      )}
    </Loaded>
  );
}

export function Result({ outputKey }: { outputKey: string }) {
  const enabled = useCan()('storage:read');
  const read = async (options: { signal: AbortSignal }) => excerptOf(await client.storage.stream(outputKey, options));
  const query = useLive(['object', outputKey], read, { every: false, enabled });
  if (!enabled)
    return (
      <Card title="Output">
        <code>{outputKey}</code>
      </Card>
    );
  return (
    <Card
      flush
      title={`Output: ${fileNameOf(outputKey)}`}
      aside={<Action label="Download" icon={Download} run={() => downloadObject(outputKey)} />}
    >
      <LoadedText query={query} />
    </Card>
  );
}

export function Cancel({ what, run }: { what: string; run(): Promise<unknown> }) {
  return (
    <Ask
      label={`Cancel ${what}`}
      icon={Ban}
      tone="danger"
      needs="skills:write"
      title={`Cancel this ${what}?`}
      submit={async () => {
        await run();
      }}
    >
      <p>What runs now is killed, and gives no output.</p>
    </Ask>
  );
}

export const parametersOf = ({ params }: Run): string[] =>
  Object.entries(params).map(([name, value]) => `${name}=${value}`);

function Details({ run }: { run: Run }) {
  const revision = short(run.revision);
  return (
    <Card
      title="Details"
      aside={<Action label="Input" icon={Download} needs="storage:read" run={() => downloadObject(run.input_key)} />}
    >
      <Facts
        facts={{
          Id: <code>{run.id}</code>,
          Revision: (
            <Link href={to`/skills/${run.skill}@${revision}`}>
              <code>{revision}</code>
            </Link>
          ),
          Pipeline: run.pipeline_id && (
            <Link href={to`/runs/pipelines/${run.pipeline_id}`}>
              <code>{run.pipeline_id}</code>
            </Link>
          ),
          Input: fileNameOf(run.input_key),
          Parameters: <Tags items={parametersOf(run)} none="none" />,
          Queued: <When time={run.created_at} />,
          Took: run.started_at && between(run.started_at, run.ended_at),
          'Exit code': run.exit_code,
          Output: run.output_size !== null && size(run.output_size),
        }}
      />
    </Card>
  );
}

export function RunView({ id }: { id: string }) {
  const query = useLive(['run', id], (options) => client.sandbox.get(id, options), { every: 1000 });
  const { data } = query;
  const cancel = data && !isOver(data.state) && <Cancel what="run" run={() => client.sandbox.cancel(id)} />;
  return (
    <Page
      title={data?.skill ?? id}
      parent={{ title: 'Runs', href: '/runs' }}
      badge={data && <State state={data.state} />}
      actions={cancel}
    >
      <Loaded query={query}>
        {(run) => (
          <>
            {run.error && <Problem error={run.error} />}
            <div className="columns">
              <div className="stack">
                {run.output_key && <Result outputKey={run.output_key} />}
                <Card flush title="Logs">
                  <Logs id={id} />
                </Card>
              </div>
              <Details run={run} />
            </div>
          </>
        )}
      </Loaded>
    </Page>
  );
}
