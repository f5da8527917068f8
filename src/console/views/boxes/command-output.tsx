import type { Exec } from '../../../api/execs.js';
import { LIMITS } from '../../../api/limits.js';
import type { Command } from '../../../sdk/command.js';
import { queries, useLive } from '../../data.js';
import { append, startingAt, type Transcript } from '../../transcript.js';
import { TranscriptOutput } from '../../ui/output.js';
import { Loaded } from '../../ui/states.js';
import { State } from '../../ui/values.js';

interface Reading extends Transcript {
  /** Kept between reads, since a read may end in the middle of a character. */
  decoders: Record<'stdout' | 'stderr', TextDecoder>;
}

const newDecoders = () => ({ stdout: new TextDecoder(), stderr: new TextDecoder() });

async function begin(command: Command): Promise<Reading> {
  const offset = Math.max(0, ((await command.get()).output_bytes ?? 0) - LIMITS.tailBytes);
  return { ...startingAt(offset), decoders: newDecoders() };
}

/** Goes on from where the last reading stopped. */
async function extend(command: Command, earlier: Reading | undefined, signal: AbortSignal): Promise<Reading> {
  if (earlier?.ended) return earlier;
  let { decoders, ...transcript } = earlier ?? (await begin(command));
  for await (const event of command.output({ offset: transcript.offset, follow: false, signal })) {
    if (event.type === 'end') transcript.ended = event.exec.state !== 'running';
    else if (event.type === 'gap') {
      transcript = append(transcript, { offset: event.offset, missing: event.bytes });
      transcript.offset = event.offset + event.bytes;
      decoders = newDecoders();
    } else {
      const text = decoders[event.type].decode(event.data, { stream: true });
      transcript = append(transcript, { offset: event.offset, stream: event.type, text });
      transcript.offset = event.offset + event.data.length;
    }
  }
  return { ...transcript, decoders };
}

export function CommandOutput({ command }: { command: Command }) {
  const key = ['output', command.id];
  const query = useLive(key, ({ signal }) => extend(command, queries.getQueryData(key), signal), { every: 700 });
  return (
    <Loaded query={query}>
      {(transcript) => (
        <TranscriptOutput
          label="Output"
          transcript={transcript}
          empty={transcript.ended ? 'It wrote nothing.' : 'No output yet.'}
        />
      )}
    </Loaded>
  );
}

export function Ending({ exit_code, reason }: Pick<Exec, 'exit_code'> & { reason: string | null }) {
  return (
    <State state={exit_code === 0 ? 'done' : 'failed'}>{reason?.replaceAll('_', ' ') ?? `exit ${exit_code}`}</State>
  );
}
