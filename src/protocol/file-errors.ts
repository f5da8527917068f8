import { SandpenError } from '../api/errors.js';

const PROBLEMS: Record<string, string> = {
  EACCES: 'permission denied',
  EPERM: 'operation not permitted',
  EEXIST: 'a file of that name is in the way',
  EISDIR: 'it is a folder',
  ENOTDIR: 'it, or a part of it, is not a folder',
  ENOTEMPTY: 'the folder is not empty',
  EROFS: 'it is read-only',
  ELOOP: 'too many symbolic links',
  ENAMETOOLONG: 'the name is too long',
  EXDEV: 'it cannot be renamed across filesystems; use mv',
  EBUSY: 'it is a mount point',
};

/** Turns a failed system call into an error for the user. Any other error comes back as it is. */
export function explainFileError(error: unknown, where: string): unknown {
  if (!(error instanceof Error) || error instanceof SandpenError || !('syscall' in error)) return error;
  const { code = '', path = 'a file', message } = error as NodeJS.ErrnoException;
  if (code === 'ENOENT') return new SandpenError('not_found', `${path} does not exist ${where}.`, 'Check the path.');
  if (code === 'ENOSPC' || code === 'EDQUOT') {
    return new SandpenError('host_full', `The disk is full ${where}.`, 'Free some space, then try again.');
  }
  return new SandpenError('file_error', `Cannot use ${path} ${where}: ${PROBLEMS[code] ?? message}.`);
}
