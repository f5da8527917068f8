import { Play, Workflow } from 'lucide-react';
import { Link } from 'wouter';
import { RUN_STATES } from '../../../api/skill-terms.js';
import { client } from '../../client.js';
import { useCan } from '../../data.js';
import { between, to } from '../../text.js';
import { List, StateFilter, useStateFilter } from '../../ui/list.js';
import { Page } from '../../ui/page.js';
import { Empty } from '../../ui/states.js';
import { None, State, When } from '../../ui/values.js';
import { useSummary } from '../summary.js';

export const fileNameOf = (key: string): string => key.slice(key.lastIndexOf('/') + 1);

export function NewPipelineLink() {
  if (!useCan()('skills:write')) return null;
  return (
    <Link className="button primary" href="/runs/pipelines/new">
      <Workflow /> New pipeline
    </Link>
  );
}

export function RunList({ skill }: { skill?: string }) {
  const state = useStateFilter(RUN_STATES);
  return (
    <List
      name={['runs', skill, state]}
      load={(page) => client.sandbox.list({ ...page, skill, state })}
      keyOf={({ id }) => id}
      columns={[
        {
          title: 'Skill',
          kind: 'main',
          cell: (run) => (
            <>
              <Link href={to`/runs/${run.id}`}>{run.skill}</Link>
              <small>{run.error ?? fileNameOf(run.input_key)}</small>
            </>
          ),
        },
        {
          title: 'Part of',
          kind: 'extra',
          cell: ({ pipeline_id }) =>
            pipeline_id ? <Link href={to`/runs/pipelines/${pipeline_id}`}>a pipeline</Link> : <None />,
        },
        { title: 'State', cell: (run) => <State state={run.state} /> },
        {
          title: 'Took',
          kind: 'extra',
          cell: ({ started_at, ended_at }) => (started_at && ended_at ? between(started_at, ended_at) : <None />),
        },
        { title: 'Queued', cell: ({ created_at }) => <When time={created_at} /> },
      ]}
      empty={
        <Empty icon={Play} title="No runs yet" command={`sandpen sandbox run ${skill ?? 'SKILL'} --input-key KEY`} />
      }
    />
  );
}

export function Runs() {
  return (
    <Page title="Runs" about="Each is one skill, on one input." actions={<NewPipelineLink />}>
      <StateFilter states={RUN_STATES} counts={useSummary().data?.runs} />
      <RunList />
    </Page>
  );
}
