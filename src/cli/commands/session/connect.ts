import type { Register } from '../../context.js';
import { addBoxFlags, type BoxFlags, boxSettingsOf, count, duration, uploadInto } from '../../flags.js';
import { note } from '../../print.js';
import { describe, memoryName } from './current.js';

interface Flags extends BoxFlags {
  clientId: string;
  cwd?: string;
  resumePaused?: boolean;
  keep?: boolean;
  maxExecs?: number;
  maxDuration?: number;
}

export const connect: Register = (group, context) => {
  const command = group
    .command('connect')
    .description('reattach to the live session of a client id, or create one')
    .requiredOption('--client-id <id>', 'a stable name, by which you find the session again')
    .option('--resume-paused', 'resume it if it is paused')
    .option('--cwd <dir>', 'where its commands run (default: /workspace)')
    .option('--keep', 'keep its box when it ends')
    .option('--max-execs <n>', 'a budget of commands', count)
    .option('--max-duration <duration>', 'a budget of time, after which it fails', duration);

  addBoxFlags(command).action(async (flags: Flags) => {
    const session = await context.client.sessions.connect({
      ...boxSettingsOf(flags),
      client_id: flags.clientId,
      resume_paused: flags.resumePaused,
      cwd: flags.cwd,
      keep: flags.keep,
      max_execs: flags.maxExecs,
      max_duration: flags.maxDuration,
    });
    context.profiles.rememberSession(await memoryName(context), session.id);

    // Until a command has run, there is no work to overwrite, and an earlier upload may have been cut short.
    if (session.info.exec_count === 0 && session.state === 'running') await uploadInto(session, flags);
    else if (flags.upload)
      note('The session was there already, so nothing was uploaded. To copy again: sandpen session cp');
    context.print(session.info, describe);
    if (session.state === 'paused') note('The session is paused. Resume it: sandpen session resume');
  });
};
