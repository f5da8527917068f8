import type { Metadata } from '../../../../api/devcontainer.js';
import { singleQuote } from '../../../../api/shell-words.js';

type Hook = Metadata['onCreateCommand'];

const CONTAINER_VARIABLE = /\$\{containerEnv:([a-zA-Z_]\w*(?::[^}]*)?)\}/;

/** As `singleQuote`, but the shell fills in each `${containerEnv:NAME}`. So no value is written into a plan or a log. */
function quoteFilled(word: string): string {
  const parts = word.split(CONTAINER_VARIABLE).map((part, index) => {
    const [name, ...fallback] = part.split(':');
    return index % 2 === 0 ? singleQuote(part) : `"\${${name}-"${fallback.join(':').replace(/[\\$"`]/g, '\\$&')}"}"`;
  });
  return parts.join('');
}

/** A lifecycle command as a line for `sh -c`, or nothing if it is empty. */
export function lineOf(hook: Hook): string | undefined {
  if (!hook) return undefined;
  if (typeof hook === 'string') return CONTAINER_VARIABLE.test(hook) ? `/bin/sh -c ${quoteFilled(hook)}` : hook;
  if (Array.isArray(hook)) return hook.map(quoteFilled).join(' ') || undefined;
  const lines = Object.values(hook).flatMap((command) => lineOf(command) ?? []);
  if (lines.length === 0) return undefined;
  const starts = lines.map((line) => `${inSubshell(line)} & set -- "$@" $!`);
  return [...starts, 'status=0; for job; do wait $job || status=$?; done; exit $status'].join('\n');
}

/** So that its `exit`, its `cd` or a comment at its end touches no other line. */
export const inSubshell = (line: string): string => `/bin/sh -c ${singleQuote(line)}`;
