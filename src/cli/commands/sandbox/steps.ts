import { SandpenError } from '../../../api/errors.js';

export function parseParams(pairs: string[], hint = 'Write -P NAME=VALUE'): Record<string, string> {
  const params = new Map<string, string>();
  for (const pair of pairs) {
    const [, name, value = ''] = /^\s*([^=\s]+)=(.*)$/s.exec(pair) ?? [];
    if (!name) throw new SandpenError('invalid_request', `${JSON.stringify(pair)} is not NAME=VALUE.`, hint);
    if (params.has(name)) throw new SandpenError('invalid_request', `The parameter ${name} is given twice.`, hint);
    params.set(name, value);
  }
  return Object.fromEntries(params);
}

/** `SLUG[:k=v,k2=v2]`. `\,` is a comma, and any other backslash is itself, so that a pattern needs no doubling. */
export function parseStep(text: string): { skill: string; params: Record<string, string> } {
  const [skill = '', ...rest] = text.split(':');
  const pairs = rest
    .join(':')
    .split(/(?<!\\),/)
    .filter((pair) => pair !== '')
    .map((pair) => pair.replaceAll('\\,', ','));
  return {
    skill,
    params: parseParams(pairs, 'Write --step SLUG:a=1,b=2, and a comma in a value as \\, within quotes.'),
  };
}
