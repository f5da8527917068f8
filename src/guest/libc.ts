import { dlopen, type Pointer, read as peek } from 'bun:ffi';
import { fchownSync } from 'node:fs';
import { ignore } from '../api/errors.js';

// Bun has no call for a pipe, and its own "pipes" are sockets, on which `> /dev/stderr` fails.
// The numbers here are the same on x86-64 and ARM64.

export const O_NONBLOCK = 0o4000;
export const O_CLOEXEC = 0o2000000;
const F_SETPIPE_SZ = 1031;
const SOL_SOCKET = 1;
const SO_SNDBUF = 7;
const PR_GET_CHILD_SUBREAPER = 37;
const CPU_SET_BYTES = 1024;

const ERROR_CODES: Record<number, string> = {
  1: 'EPERM',
  2: 'ENOENT',
  4: 'EINTR',
  7: 'E2BIG',
  11: 'EAGAIN',
  12: 'ENOMEM',
  13: 'EACCES',
  20: 'ENOTDIR',
  22: 'EINVAL',
  23: 'ENFILE',
  24: 'EMFILE',
  28: 'ENOSPC',
  34: 'ERANGE',
  36: 'ENAMETOOLONG',
  40: 'ELOOP',
  95: 'EOPNOTSUPP',
  122: 'EDQUOT',
};

type CType = 'int' | 'usize' | 'ptr';
type Arguments<Types extends CType[]> = { [At in keyof Types]: Types[At] extends 'ptr' ? NodeJS.TypedArray : number };
type Call<Types extends CType[]> = (...args: Arguments<Types>) => number;

const { __errno_location } = dlopen('libc.so.6', { __errno_location: { returns: 'ptr' } }).symbols;
const errnoAddress = __errno_location() as Pointer;

/** The code of the error of the call that has just returned -1. */
export function lastError(): string {
  const errno = peek.i32(errnoAddress);
  return ERROR_CODES[errno] ?? `errno ${errno}`;
}

/** One of libc's functions that return a number, or -1. It is looked up on first use. */
export function bind<Types extends CType[]>(name: string, ...args: Types): Call<Types> {
  let call: Call<Types> | undefined;
  return (...values) => {
    call ??= dlopen('libc.so.6', { [name]: { args, returns: 'int' } }).symbols[name] as unknown as Call<Types>;
    return call(...values);
  };
}

/** The same, but it throws as the functions of `node:fs` do. */
export function bindChecked<Types extends CType[]>(name: string, ...args: Types): Call<Types> {
  const call = bind<Types>(name, ...args);
  return (...values) => {
    const result = call(...values);
    if (result >= 0) return result;
    const code = lastError();
    throw Object.assign(new Error(`${name} failed with ${code}`), { code, syscall: name });
  };
}

export const cString = (text: string | Buffer): Buffer => Buffer.concat([Buffer.from(text), Buffer.alloc(1)]);

export const fcntl = bind('fcntl', 'int', 'int', 'int');
const setSocketOption = bind('setsockopt', 'int', 'int', 'int', 'ptr', 'int');
const pipe2 = bindChecked('pipe2', 'ptr', 'int');
const mkfifo = bindChecked('mkfifo', 'ptr', 'int');
const getAffinity = bindChecked('sched_getaffinity', 'int', 'usize', 'ptr');

/** gVisor before 2023 has none. */
export const hasSubreapers = bind('prctl', 'int', 'ptr')(PR_GET_CHILD_SUBREAPER, new Int32Array(1)) === 0;

/** gVisor lets nobody change the owner of a pipe or terminal, and checks none. */
export function giveTo(fd: number, uid: number, gid: number): void {
  try {
    fchownSync(fd, uid, gid);
  } catch (error) {
    ignore('EPERM')(error);
  }
}

const pipeEnds = new Int32Array(2);

export function pipe(): { read: number; write: number } {
  pipe2(pipeEnds, O_CLOEXEC);
  return { read: pipeEnds[0] ?? -1, write: pipeEnds[1] ?? -1 };
}

/** The kernel may refuse, and the pipe then stays as it is. */
export function growPipe(fd: number, bytes: number): void {
  fcntl(fd, F_SETPIPE_SZ, bytes);
}

/** The kernel may give less, or refuse. */
export function growSendBuffer(fd: number, bytes: number): void {
  setSocketOption(fd, SOL_SOCKET, SO_SNDBUF, Int32Array.of(bytes), Int32Array.BYTES_PER_ELEMENT);
}

export function makePipeAt(path: string | Buffer): void {
  mkfifo(cString(path), 0o600);
}

/** How many CPUs this process may run on. */
export function countCpus(): number {
  const set = new Uint8Array(CPU_SET_BYTES);
  getAffinity(0, set.length, set);
  const bits = [...set.filter(Boolean)].map((byte) => byte.toString(2)).join('');
  return bits.replaceAll('0', '').length;
}
