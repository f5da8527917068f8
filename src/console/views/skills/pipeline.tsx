import { Download, Pencil, Plus, Puzzle, X } from 'lucide-react';
import { useState } from 'react';
import { Link, useSearchParams } from 'wouter';
import { LIMITS } from '../../../api/limits.js';
import type { Pipeline, Run } from '../../../api/runs.js';
import type { Skill } from '../../../api/skills.js';
import { isOver } from '../../../api/terms.js';
import { allItems } from '../../../sdk/pages.js';
import { client, useCan, useLive } from '../../data.js';
import { between, counted, size, to } from '../../text.js';
import { Action, Button } from '../../ui/actions.js';
import { type Answers, Form, Select } from '../../ui/form.js';
import { useOnward } from '../../ui/onward.js';
import { Card, Page } from '../../ui/page.js';
import { Empty, Lacks, Loaded, Problem, Warning } from '../../ui/states.js';
import { None, State, Tags } from '../../ui/values.js';
import { downloadObject } from '../storage.js';
import { fileNameOf, InputFields, inputKeyOf, ParameterFields, stepOf } from './fields.js';
import { Cancel, Logs, parametersOf, Result } from './runs.js';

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
  const query = useLive(['pipeline', id], (options) => client.sandbox.pipelines.get(id, options));
  const { data } = query;
  const cancel = <Cancel what="pipeline" run={() => client.sandbox.pipelines.cancel(id)} />;
  const edit = useCan()('skills:write') && (
    <Link className="button" href={to`/runs/pipelines/new?from=${id}`}>
      <Pencil /> Edit and run again
    </Link>
  );
  return (
    <Page
      title="Pipeline"
      parent={RUNS}
      badge={data && <State state={data.state} />}
      about={<code>{id}</code>}
      actions={data && (isOver(data.state) ? edit : cancel)}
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

interface Draft {
  key: number;
  skill: Skill;
  initial?: Run['params'];
}

/** An earlier pipeline's steps, each with its skill's newest revision, and a note on each that is not as it was. */
function draftsOf(earlier: Pipeline | null, skills: Skill[]): { drafts: Draft[]; notes: string[] } {
  const drafts: Draft[] = [];
  const notes = new Set<string>();
  for (const [key, ref] of earlier?.skills.entries() ?? []) {
    const [slug, revision] = ref.split('@');
    const skill = skills.find((each) => each.slug === slug);
    if (skill) drafts.push({ key, skill, initial: earlier?.params[key] });
    if (!skill) notes.add(`${slug} has been deleted, so its step is left out.`);
    else if (skill.revision !== revision)
      notes.add(`This runs the newest revision of ${slug}, which that pipeline did not.`);
  }
  return { drafts, notes: [...notes] };
}

function Builder({ skills, first, earlier }: { skills: Skill[]; first: Skill; earlier: Pipeline | null }) {
  const { drafts, notes } = draftsOf(earlier, skills);
  const [steps, setSteps] = useState(drafts.length > 0 ? drafts : [{ key: 0, skill: first }]);
  const navigate = useOnward();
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
    <Form
      verb="Start"
      submit={start}
      beside={steps.length < LIMITS.pipelineSteps && <Button label="Add a step" icon={Plus} onClick={add} />}
    >
      {notes.map((note) => (
        <Warning key={note}>{note}</Warning>
      ))}
      <Card title="Input">
        <div className="pair">
          <InputFields initial={earlier?.input_key} />
        </div>
      </Card>
      {steps.map(({ key, skill, initial }, at) => (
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
            <ParameterFields skill={skill} step={key} initial={initial} />
          </div>
        </Card>
      ))}
    </Form>
  );
}

export function NewPipeline() {
  const from = useSearchParams()[0].get('from');
  const mayStart = useCan()('skills:write');
  const query = useLive(['pipeline draft', from], async ({ signal }) => ({
    items: await allItems((page) => client.skills.list({ ...page, signal })),
    earlier: from ? await client.sandbox.pipelines.get(from, { signal }) : null,
  }));
  const none = (
    <Card>
      <Empty icon={Puzzle} title="No skills yet" command="sandpen skill import ./my-skill" />
    </Card>
  );
  return (
    <Page title="New pipeline" parent={RUNS} about="Each step's output is the next one's input.">
      <Loaded query={query}>
        {({ items, earlier }) => {
          if (!mayStart) return <Lacks what="Starting a pipeline" scope="skills:write" />;
          const skills = items.toSorted((a, b) => a.slug.localeCompare(b.slug));
          return skills[0] ? <Builder key={from} skills={skills} first={skills[0]} earlier={earlier} /> : none;
        }}
      </Loaded>
    </Page>
  );
}
