import { setTimeout as sleep } from 'node:timers/promises';
import { type Command, Option } from 'commander';
import { SandpenError } from '../../../api/errors.js';
import type { Exec } from '../../../api/execs.js';
import type { SessionEvent } from '../../../api/sessions.js';
import { SESSION_STATES, type SessionState } from '../../../api/states.js';
import type { Register } from '../../context.js';
import { writeTo } from '../../exec/sinks.js';
import { count, duration } from '../../flags.js';
import { note, plain } from '../../print.js';
import { commandLine } from '../holder.js';
import { current, describe } from './current.js';

/** Node fires a timer of over 24 days at once. */
const LONGEST_SLEEP_MS = 86_400_000;

function eventLine({ seq, time, type, exec_id, command, exit_code, message, reason }: SessionEvent): string {
  const line = command === undefined ? undefined : commandLine({ command } as Exec);
  const details = [exec_id, line, typeof exit_code === 'number' && `exit ${exit_code}`, message ?? reason];
  return plain([seq, time, type, ...details].filter(Boolean).join('  '));
}

/** The long-running verbs: wait, events and keepalive. */
export const watch: Register = (group, context) => {
  group
    .command('wait')
    .description('wait until the session is in a state')
    .addOption(new Option('--state <state>', 'the state').choices(SESSION_STATES).default('running'))
    .option('--timeout <duration>', 'then exit 6', duration)
    .action(async ({ state, timeout }: { state: SessionState; timeout?: number }, command: Command) => {
      const session = await current(context, command);
      context.print((await session.waitFor(state, { timeout })).info, describe);
    });

  group
    .command('events')
    .description("print the session's events")
    .option('-f, --follow', 'go on until the session ends')
    .option('--after <seq>', 'only those after this one', count)
    .action(async (flags: { follow?: boolean; after?: number }, command: Command) => {
      for await (const event of (await current(context, command)).events(flags)) {
        await writeTo(process.stdout, `${context.json ? JSON.stringify(event) : eventLine(event)}\n`);
      }
    });

  group
    .command('keepalive')
    .description('keep the session from pausing, for a while')
    .option('--interval <duration>', 'the time between beats', duration, 30)
    .option('--timeout <duration>', 'then exit 0', duration, 300)
    .action(async ({ interval, timeout }: { interval: number; timeout: number }, command: Command) => {
      if (interval === 0)
        throw new SandpenError('invalid_request', '--interval must be above zero.', 'Try --interval 30');
      const deadline = performance.now() + timeout * 1000;
      const session = await current(context, command);
      const { idle_timeout } = session.info;
      const every = idle_timeout > 0 && idle_timeout <= interval ? idle_timeout / 2 : interval;
      if (every < interval) note(`The session pauses after ${idle_timeout} s, so the beats come every ${every} s.`);

      await session.keepalive();
      for (let left = timeout * 1000; left > 0; left = deadline - performance.now()) {
        await sleep(Math.min(every * 1000, left, LONGEST_SLEEP_MS));
        await session.keepalive();
      }
      context.print(session.info);
    });
};
