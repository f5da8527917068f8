import { shipped } from '../../../platform/util/files.js';
import type { Step } from '../enter.js';

// Steps that work on trees of any depth. No folder above a path that they are given may be a link.

const run = (script: string, ...args: string[]): Step => ['run', '/usr/bin/perl', shipped(script), ...args];

/** `packTree`'s error when its output is well formed, but lacks entries that could not be read. */
export const UNREADABLE = /^Could not read .*/m;

export function packTree(source: string): Step {
  return run('tree.pl', 'pack', source);
}

export function unpackTree(target: string, { unprivileged = false } = {}): Step {
  return run('tree.pl', 'unpack', target, ...(unprivileged ? ['unprivileged'] : []));
}

export function copyTree(source: string, target: string, keepFree = 0): Step {
  return run('tree.pl', 'copy', source, target, `${keepFree}`);
}

/** The layers are given topmost first. `prefix` is that of overlay's attributes. */
export function flattenLayers(layers: string[], target: string, prefix: 'user' | 'trusted', keepFree: number): Step {
  return run('flatten.pl', prefix, `${keepFree}`, target, ...layers);
}
