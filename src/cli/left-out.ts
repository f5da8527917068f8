import type { LeftOut, Uploaded } from '../sdk/upload-types.js';
import { note, plain } from './print.js';

/** Names what an upload kept back, on stderr. */
export function noteLeftOut({ left_out = [] }: Partial<Uploaded>): void {
  const pathsOf = (kind: LeftOut['what']) =>
    left_out.filter(({ what }) => what === kind).map(({ path }) => plain(path));
  const files = pathsOf('file');
  const gitFiles = pathsOf('credentials');
  if (files.length > 0) note(`sandpen: left out credential files (--include GLOB sends one): ${files.join(', ')}`);
  if (gitFiles.length > 0) note(`sandpen: left out the credentials of git remotes in: ${gitFiles.join(', ')}`);
}
