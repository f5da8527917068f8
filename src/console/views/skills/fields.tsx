import { useState } from 'react';
import type { Parameter, Skill } from '../../../api/skills.js';
import { chunksOf } from '../../bytes.js';
import { client, useCan, useLive } from '../../data.js';
import { size, visible } from '../../text.js';
import { type Answers, Field, Select } from '../../ui/form.js';

const NEW_FILE = 'new file';
const BY_KEY = 'by key';

export function InputFields() {
  const can = useCan();
  const stored = useLive(['input choices'], (options) => client.storage.list(options), {
    every: false,
    enabled: can('storage:read'),
  });
  const [choice, setChoice] = useState(can('storage:write') ? NEW_FILE : BY_KEY);
  return (
    <>
      <Select label="Input" name="input" value={choice} onChange={({ target }) => setChoice(target.value)}>
        {can('storage:write') && <option value={NEW_FILE}>Upload a file…</option>}
        <option value={BY_KEY}>Give a key…</option>
        {stored.data?.items.map((object) => (
          <option key={object.key} value={object.key}>{`${visible(object.name)} (${size(object.size)})`}</option>
        ))}
      </Select>
      {choice === NEW_FILE && <Field label="File" name="file" type="file" required />}
      {choice === BY_KEY && <Field label="Key" name="key" required />}
    </>
  );
}

/** Remembers uploaded files, so that resubmitting a refused form does not store its file twice. */
const uploaded = new WeakMap<File, string>();

export async function inputKeyOf({ file, text, exact }: Answers): Promise<string> {
  const chosen = file('file');
  if (!chosen) return text('key') ?? exact('input');
  const key = uploaded.get(chosen) ?? (await client.storage.put(chosen.name, chunksOf(chosen))).key;
  uploaded.set(chosen, key);
  return key;
}

function ParameterField({ label, name, parameter }: { label: string; name: string; parameter: Parameter }) {
  const { type, required, description } = parameter;
  const usual = parameter.default === undefined ? undefined : `${parameter.default}`;
  const field = { label, name, help: description, required: required && usual === undefined };
  const choices = parameter.enum ?? (type === 'boolean' ? [true, false] : undefined);
  if (!choices)
    return (
      <Field
        {...field}
        placeholder={usual}
        {...(type !== 'string' && { type: 'number', step: type === 'integer' ? 1 : 'any' })}
      />
    );
  return (
    <Select {...field} defaultValue={usual}>
      {usual === undefined && <option value="">Not set</option>}
      {choices.map((choice) => (
        <option key={`${choice}`}>{`${choice}`}</option>
      ))}
    </Select>
  );
}

/** `step` keeps apart the fields of several skills in one form. */
export function ParameterFields({ skill, step = 0 }: { skill: Skill; step?: number }) {
  return Object.entries(skill.params).map(([name, parameter]) => (
    <ParameterField key={`${skill.revision} ${name}`} label={name} name={`${step}.${name}`} parameter={parameter} />
  ));
}

/** Pins the revision that the form was made for, since a new import may have replaced the latest. */
export function stepOf({ slug, revision, params }: Skill, { exact }: Answers, step = 0) {
  const given = Object.keys(params).map((name): [string, string] => [name, exact(`${step}.${name}`)]);
  return { skill: `${slug}@${revision}`, params: Object.fromEntries(given.filter(([, value]) => value !== '')) };
}
