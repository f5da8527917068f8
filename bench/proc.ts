import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { KiB } from '../src/api/limits.js';
import { sum } from './measure.js';

/** A process may end at any moment, and then its files count as empty. */
function whileAlive<Value>(read: () => Value, otherwise: Value): Value {
  try {
    return read();
  } catch {
    return otherwise;
  }
}

export function readProc(path: string): string {
  return whileAlive(() => readFileSync(`/proc/${path}`, 'latin1'), '');
}

/** Reads a line such as `Pss:  12 kB`. */
export function bytesIn(text: string, field: string): number {
  return Number(new RegExp(`^${field}:\\s+(\\d+) kB`, 'm').exec(text)?.[1]) * KiB;
}

export function peakMemory(pid: number): number {
  return bytesIn(readProc(`${pid}/status`), 'VmHWM');
}

export function allPids(): number[] {
  return readdirSync('/proc').map(Number).filter(Boolean);
}

export function pidNamespaceOf(pid: number): string {
  return whileAlive(() => readlinkSync(`/proc/${pid}/ns/pid`), '');
}

function threadsOf(pid: number): string[] {
  return whileAlive(() => readdirSync(`/proc/${pid}/task`), []);
}

/** In user and kernel mode together. The scheduler counts nanoseconds, where `stat` has only ticks of 10 ms. */
export function threadCpuMs(pid: number, thread: number | string): number {
  return Number(readProc(`${pid}/task/${thread}/schedstat`).split(' ')[0]) / 1e6;
}

export function cpuMs(pid: number): number {
  return sum(threadsOf(pid).map((thread) => threadCpuMs(pid, thread)));
}

/** All that a process has started and that still runs, but for what is in a box. */
export function descendantsOf(pid: number): number[] {
  return threadsOf(pid)
    .flatMap((thread) => readProc(`${pid}/task/${thread}/children`).match(/\d+/g) ?? [])
    .map(Number)
    .filter((child) => pidNamespaceOf(child) === pidNamespaceOf(pid))
    .flatMap((child) => [child, ...descendantsOf(child)]);
}
