import { type Command, CommanderError } from 'commander';
import { ERRORS, hasCode } from '../api/errors.js';
import { runsCommands } from './exec/execute.js';
import { exitCodeOf, SANDPEN_FAILED, writeTo } from './exec/sinks.js';
import { asSandpenError, report } from './print.js';
import { createProgram } from './program.js';
import { finishFirstUse } from './setup.js';

async function main(): Promise<void> {
  const { program, context } = await createProgram(process.argv[2]);
  let chosen: Command = program;
  for (const group of [program, ...program.commands]) {
    group.hook('preSubcommand', (_, subcommand) => {
      chosen = subcommand;
    });
  }

  try {
    await finishFirstUse(context.home);
    await program.parseAsync();
  } catch (thrown) {
    const ownCode = (code: number) => (runsCommands(chosen) ? SANDPEN_FAILED : code);
    if (thrown instanceof CommanderError) process.exitCode = thrown.exitCode && ownCode(ERRORS.invalid_request.exit);
    else if (hasCode(thrown, 'EPIPE')) process.exitCode = exitCodeOf('SIGPIPE');
    else {
      const error = asSandpenError(thrown);
      report(error, context.json);
      process.exitCode = ownCode(ERRORS[error.code].exit);
    }
  }
}

/** Exits explicitly, after flushing output: an open stdin or an abandoned request would keep the process alive. */
async function exit(): Promise<never> {
  const queued = [process.stdout, process.stderr].filter((stream) => stream.writableLength > 0);
  await Promise.allSettled(queued.map((stream) => writeTo(stream, '')));
  process.exit();
}

// `writeTo` reports a failed write through its callback, so the stream's error event can be ignored.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});
// The event loop empties only if `main` awaits something that can never resolve. Node would exit 0 for that.
process.on('beforeExit', () => process.exit(SANDPEN_FAILED));
main().then(exit);
