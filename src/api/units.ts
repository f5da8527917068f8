import { SandpenError } from './errors.js';
import { GiB, KiB, LIMITS, MiB } from './limits.js';

const SECONDS: Record<string, number> = { ms: 0.001, '': 1, s: 1, m: 60, h: 3600, d: 86_400 };
const BYTES: Record<string, number> = { '': 1, k: KiB, m: MiB, g: GiB, t: 1024 * GiB };

/** Returns seconds. */
export function parseDuration(text: string): number {
  const [, amount, unit = ''] = /^(\d+(?:\.\d*)?|\.\d+) ?(ms|s|m|h|d)?$/.exec(text.trim()) ?? [];
  const seconds = Number(amount) * (SECONDS[unit] ?? Number.NaN);
  if (seconds <= LIMITS.durationSeconds) return seconds;
  const hint = 'Give seconds (90, 0.5), or a number and a unit: 30s, 5m, 2h, 7d.';
  throw new SandpenError('invalid_request', `${JSON.stringify(text)} is not a duration of at most a year.`, hint);
}

/** Returns bytes. `G`, `Gi`, `GB` and `GiB` all mean 1024³. */
export function parseSize(text: string): number {
  const [, amount, unit = ''] = /^(\d+(?:\.\d*)?|\.\d+) ?(?:([kmgt])i?)?b?$/.exec(text.trim().toLowerCase()) ?? [];
  const bytes = Math.round(Number(amount) * (BYTES[unit] ?? Number.NaN));
  if (Number.isSafeInteger(bytes)) return bytes;
  const hint = 'Give a number and a unit: 512M, 2G or 2Gi.';
  throw new SandpenError('invalid_request', `${JSON.stringify(text)} is not a size.`, hint);
}

export function parseCount(text: string, max: number = Number.MAX_SAFE_INTEGER): number {
  if (/^\d+$/.test(text.trim()) && Number(text) <= max) return Number(text);
  const range = max === Number.MAX_SAFE_INTEGER ? '' : ` from 0 to ${max}`;
  throw new SandpenError('invalid_request', `${JSON.stringify(text)} is not a whole number${range}.`);
}

export function parsePort(text: string): number {
  if (/^\d+$/.test(text) && Number(text) >= 1 && Number(text) <= 65_535) return Number(text);
  throw new SandpenError('invalid_request', `${JSON.stringify(text)} is not a port.`, 'Give a number from 1 to 65535.');
}

export function formatSize(bytes: number): string {
  const [unit, size] = Object.entries(BYTES).findLast(([, size]) => bytes >= size) ?? ['', 1];
  return `${Number((bytes / size).toFixed(1))}${unit.toUpperCase() || 'B'}`;
}

export function formatDuration(seconds: number): string {
  const [unit, size] = Object.entries(SECONDS).findLast(([, size]) => size >= 1 && seconds >= size) ?? ['s', 1];
  return `${Number((seconds / size).toFixed(seconds < 1 ? 3 : 1))}${unit}`;
}
