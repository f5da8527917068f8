import type { OutputEvent } from '../../../api/execs.js';
import { encodeMessage, FRAMES_MEDIA_TYPE, frameHeader } from '../../../protocol/frames.js';
import type { Download } from '../../platform/calls.js';

async function* asLines(events: AsyncIterable<OutputEvent>): AsyncGenerator<string> {
  for await (const event of events) {
    const line = 'data' in event ? { ...event, data: Buffer.from(event.data).toString('base64') } : event;
    yield `${JSON.stringify(line)}\n`;
  }
}

async function* asFrames(events: AsyncIterable<OutputEvent>): AsyncGenerator<Uint8Array> {
  for await (const event of events) {
    if ('data' in event) yield* [frameHeader(event.type, event.data.length), event.data];
    else yield encodeMessage(event);
  }
}

/** Lines of JSON suit curl. The SDK asks for frames, which cost no encoding. */
export function encodeOutput(events: AsyncIterable<OutputEvent>, accept = ''): Download {
  return accept.includes(FRAMES_MEDIA_TYPE)
    ? { type: FRAMES_MEDIA_TYPE, chunks: asFrames(events) }
    : { chunks: asLines(events) };
}
