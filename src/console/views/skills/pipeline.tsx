import { Download, Plus, Puzzle, X } from 'lucide-react';
import { useState } from 'react';
import { Link, useLocation } from 'wouter';
import { LIMITS } from '../../../api/limits.js';
import type { Pipeline, Run } from '../../../api/runs.js';
import type { Skill } from '../../../api/skills.js';
import { isOver } from '../../../api/terms.js';
import { client, useLive } from '../../data.js';
import { between, counted, size, to } from '../../text.js';
import { Action, Button } from '../../ui/actions.js';
import { type Answers, Form, Select } from '../../ui/form.js';
import { Card, Page } from '../../ui/page.js';
import { Empty, Loaded, Problem } from '../../ui/states.js';
import { None, State, Tags } from '../../ui/values.js';
import { downloadObject } from '../storage.js';
import { InputFields, inputKeyOf, ParameterFields, stepOf } from './fields.js';
import { Cancel, fileNameOf, Logs, parametersOf, Result } from './runs.js';

const RUNS = { title: 'Runs', href: '/runs' };

function Step({ run }: { run: Run }) {
  const { id, skill, state, started_at, ended_at, output_key, output_size } = run;
  return (
    <>
      <div className="step">
        <div>
          <Link href={to`/runs/${id}`}>{skill}</Link>{' '}
          {parametersOf(run).length > 0 && <Tags items={parametersOf(run)} />}
        </div>
        <None>
          {[started_at && between(started_at, ended_at), output_size !== null && size(output_size)]
            .filter(Boolean)
            .join(' · ')}
        </None>
        <State state={state} />
        {output_key && (
          <Action
            compact
            label={`Download the output of ${skill}`}
            icon={Download}
            needs="storage:read"
            run={() => downloadObject(output_key)}
          />
        )}
      </div>
      {started_at && state !== 'completed' && <Logs id={id} />}
    </>
  );
}

function Steps({ pipeline: { skills, steps, state, input_key } }: { pipeline: Pipeline }) {
  const all = skills.map((skill, at) => ({ number: at + 1, slug: skill.split('@')[0], run: steps[at] }));
  return (
    <Card flush title={`${counted(skills.length, 'step')}, on ${fileNameOf(input_key)}`}>
      <ol className="steps">
        {all.map(({ number, slug, run }) => (
          <li key={number}>
            {run ? (
              <Step run={run} />
            ) : (
              <div className="step">
                <div className="muted">{slug}</div>
                <State state="unreached">{isOver(state) ? 'not reached' : 'to come'}</State>
              </div>
            )}
          </li>
        ))}
      </ol>
    </Card>
  );
}

export function PipelineView({ id }: { id: string }) {
  const query = useLive(['pipeline', id], (options) => client.sandbox.pipelines.get(id, options), { every: 1000 });
  const { data } = query;
  const cancel = data && !isOver(data.state) && (
    <Cancel what="pipeline" run={() => client.sandbox.pipelines.cancel(id)} />
  );
  return (
    <Page
      title="Pipeline"
      parent={RUNS}
      badge={data && <State state={data.state} />}
      about={<code>{id}</code>}
      actions={cancel}
    >
      <Loaded query={query}>
        {(pipeline) => (
          <>
            {pipeline.error && <Problem error={pipeline.error} />}
            <Steps pipeline={pipeline} />
            {pipeline.output_key && <Result outputKey={pipeline.output_key} />}
          </>
        )}
      </Loaded>
    </Page>
  );
}

function Builder({ skills, first }: { skills: Skill[]; first: Skill }) {
  const [steps, setSteps] = useState([{ key: 0, skill: first }]);
  const [, navigate] = useLocation();
  const add = () => setSteps([...steps, { key: (steps.at(-1)?.key ?? 0) + 1, skill: first }]);
  const choose = (key: number, slug: string) =>
    setSteps(
      steps.map((step) =>
        step.key === key ? { key, skill: skills.find((each) => each.slug === slug) ?? first } : step,
      ),
    );

  async function start(answers: Answers): Promise<void> {
    const chosen = steps.map(({ key, skill }) => stepOf(skill, answers, key));
    const { id } = await client.sandbox.pipelines.start({ steps: chosen, input_key: await inputKeyOf(answers) });
    navigate(to`/runs/pipelines/${id}`);
  }

  return (
    <Form verb="Start" submit={start} beside={<Button label="Add a step" icon={Plus} onClick={add} />}>
      <Card title="Input">
        <div className="pair">
          <InputFields />
        </div>
      </Card>
      {steps.map(({ key, skill }, at) => (
        <Card
          key={key}
          title={`Step ${at + 1}`}
          aside={
            steps.length > 1 && (
              <Button
                compact
                label={`Remove step ${at + 1}`}
                icon={X}
                onClick={() => setSteps(steps.toSpliced(at, 1))}
              />
            )
          }
        >
          <div className="pair">
            <Select label="Skill" value={skill.slug} onChange={({ target }) => choose(key, target.value)}>
              {skills.map(({ slug }) => (
                <option key={slug}>{slug}</option>
              ))}
            </Select>
            <ParameterFields skill={skill} step={key} />
          </div>
        </Card>
      ))}
    </Form>
  );
}

export function NewPipeline() {
  const query = useLive(['skill choices'], ({ signal }) => client.skills.list({ limit: LIMITS.pageSize, signal }), {
    every: false,
  });
  const none = (
    <Card>
      <Empty icon={Puzzle} title="No skills yet" command="sandpen skill import ./my-skill" />
    </Card>
  );
  return (
    <Page title="New pipeline" parent={RUNS} about="Each step's output is the next one's input.">
      <Loaded query={query}>
        {({ items }) => {
          const skills = items.toSorted((a, b) => a.slug.localeCompare(b.slug));
          return skills[0] ? <Builder skills={skills} first={skills[0]} /> : none;
        }}
      </Loaded>
    </Page>
  );
}
