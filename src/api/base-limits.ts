import { SandpenError } from './errors.js';
import { LIMITS } from './limits.js';
import { formatSize } from './units.js';

// The server refuses these. A sync refuses them too, before it writes.

export function tooManyRules(): SandpenError {
  const message = `The ignore rules from outside the folder are over ${formatSize(LIMITS.ignoreRuleBytes)}.`;
  return new SandpenError(
    'too_large',
    message,
    "Shorten git's global ignore file, or those of the repo around the folder.",
  );
}

export function tooManyIgnored(): SandpenError {
  const message = `Over ${LIMITS.baseFiles} files of the folder are ignored or left out one by one.`;
  return new SandpenError('too_large', message, 'Remove some, or keep them in folders that are ignored whole.');
}
