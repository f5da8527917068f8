import { fchownSync } from 'node:fs';
import { getSystemErrorName } from 'node:util';
import { ignore } from '../api/errors.js';
import type { TerminalSize } from '../api/execs.js';
import { BUNDLE_DIR } from '../protocol/paths.js';

// Node has no call for a pipe or a terminal. Its own "pipes" are sockets, on which `> /dev/stderr` fails.

type Koffi = typeof import('koffi').default;

export const O_CLOEXEC = 0o2000000;
const TIOCSWINSZ = 0x5414;
const F_SETPIPE_SZ = 1031;
const ICANON = 0o2;
const IUTF8 = 0o40000;
const PR_GET_CHILD_SUBREAPER = 37;
const TERMIOS_WORDS = 16;

const addon = { exports: {} };
process.dlopen(addon, `${BUNDLE_DIR}/lib/koffi.node`);
const koffi = addon.exports as Koffi;
const libc = koffi.load('libc.so.6');

function bind<Args extends unknown[]>(signature: string): (...args: Args) => void {
  const call = libc.func(signature);
  return (...args) => {
    if (call(...args) !== 0) throw new Error(`${signature} failed with errno ${koffi.errno()}`);
  };
}

/** For a call that returns a number, or -1. It then throws as Node's own calls do. */
export function bindChecked<Args extends unknown[]>(signature: string): (...args: Args) => number {
  let call: ((...args: Args) => number) | undefined;
  return (...args) => {
    call ??= libc.func(signature);
    const result = Number(call(...args));
    if (result >= 0) return result;
    const code = getSystemErrorName(-koffi.errno());
    const syscall = /(\w+)\(/.exec(signature)?.[1];
    throw Object.assign(new Error(`${syscall} failed with ${code}`), { code, syscall });
  };
}

const pipe2 = bind<[Int32Array, number]>('int pipe2(void *fds, int flags)');
const mkfifo = bind<[string, number]>('int mkfifo(const char *path, uint32_t mode)');
const fcntl = libc.func('int fcntl(int fd, int command, int argument)');
const unlockpt = bind<[number]>('int unlockpt(int fd)');
const ptsname = bind<[number, Buffer, number]>('int ptsname_r(int fd, void *name, size_t length)');
const ioctl = bind<[number, number, Uint16Array]>('int ioctl(int fd, unsigned long request, void *argument)');
const tcgetattr = bind<[number, Uint32Array]>('int tcgetattr(int fd, void *termios)');
const tcsetattr = bind<[number, number, Uint32Array]>('int tcsetattr(int fd, int when, void *termios)');

/** gVisor before 2023 has none. */
export const hasSubreapers =
  libc.func('int prctl(int option, void *result)')(PR_GET_CHILD_SUBREAPER, new Int32Array(1)) === 0;

/** gVisor lets nobody change the owner of a pipe or terminal, and checks none. */
export function giveTo(fd: number, uid: number, gid: number): void {
  try {
    fchownSync(fd, uid, gid);
  } catch (error) {
    ignore('EPERM')(error);
  }
}

export function pipe(): { read: number; write: number } {
  const fds = new Int32Array(2);
  pipe2(fds, O_CLOEXEC);
  const [read = -1, write = -1] = fds;
  return { read, write };
}

/** The kernel may refuse, and the pipe then stays as it is. */
export function growPipe(fd: number, bytes: number): void {
  fcntl(fd, F_SETPIPE_SZ, bytes);
}

export function makePipeAt(path: string): void {
  mkfifo(path, 0o600);
}

/** Readies a new /dev/ptmx for UTF-8 text, and returns the path of its other end. */
export function unlockTerminal(master: number): string {
  unlockpt(master);
  const termios = new Uint32Array(TERMIOS_WORDS);
  tcgetattr(master, termios);
  termios[0] = (termios[0] ?? 0) | IUTF8;
  tcsetattr(master, 0, termios);
  const name = Buffer.alloc(64);
  ptsname(master, name, name.length);
  return name.toString('utf8', 0, name.indexOf(0));
}

/** Whether the terminal is in canonical mode, in which the kernel buffers input by the line. */
export function isCanonical(terminal: number): boolean {
  const termios = new Uint32Array(TERMIOS_WORDS);
  tcgetattr(terminal, termios);
  return ((termios[3] ?? 0) & ICANON) !== 0;
}

export function setTerminalSize(master: number, { rows, cols }: TerminalSize): void {
  ioctl(master, TIOCSWINSZ, Uint16Array.of(rows, cols, 0, 0));
}
