import type { Definition } from '../../../../api/skills.js';
import { PYTHON_BASE, STDOUT_FILE } from '../layout.js';

/**
 * Stdout is a pipe, because opening /dev/stdout would empty a file. `: |` makes the pipe and /proc gives its other end,
 * which costs no mkfifo. A process left in the background may hold it open for good, so the wait is not for cat to end
 * but for it to sleep, which it does once the pipe is empty. A cat that has gone by then has lost some of the output.
 */
const THROUGH_PIPE = `exec 4<&0; : | {
exec 3<&0 >/proc/self/fd/0 <&4 4<&-
{ PATH=/usr/bin:/bin:$PATH; exec cat <&3 >${STDOUT_FILE} 3<&-; } &
exec 3<&-
(exec "$@")
code=$?
while read -r _ _ state _ </proc/$!/stat; do
  case $state in S) exit $code;; Z) break;; esac
  sleep 0.001
done 2>/dev/null
echo 'sandpen: not all of stdout could be kept.' >&2
exit $((code ? code : 1))
}`;

/** A script that takes a file size limit, the path of stdin, and the entry, which passes through "$@" unread. */
export function wrapperOf({ output, dependencies }: Definition): string {
  const tools = dependencies.length > 0 ? `PATH=${PYTHON_BASE}/bin:$SANDPEN_SKILL/node_modules/.bin:$PATH; ` : '';
  return `${tools}ulimit -f "$1"; exec <"$2"; shift 2; ${output ? 'exec "$@"' : THROUGH_PIPE}`;
}
