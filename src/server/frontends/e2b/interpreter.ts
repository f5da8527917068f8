import type { IncomingMessage } from 'node:http';
import { z } from 'zod';
import { type CodeContext, type CodeEvent, type CodeValue, Language } from '../../../api/code.js';
import { hasCode, ignore, SandpenError } from '../../../api/errors.js';
import { OWN_LANGUAGES } from '../../../protocol/interpreter.js';
import { createPacer } from '../../../protocol/pace.js';
import { DEFAULT_USER } from '../../../protocol/paths.js';
import type { Caller } from '../../platform/calls.js';
import { timeOf } from '../../platform/core.js';
import type { BoxRow, Database } from '../../platform/database/schema.js';
import { findEnvironment } from '../../resources/environments/index.js';
import { findLiveBox, readBox, settingsOf } from '../../sandbox/boxes/rows.js';
import { parseJson, readText } from '../http/body.js';
import { whenOver } from '../http/exchange.js';
import { sendStream, sendWhole } from '../http/reply.js';
import type { E2bContext, E2bExchange } from './context.js';
import { check, messageWithHint, notRunning, unsupported } from './errors.js';
import { type Native, nativeAs } from './native.js';
import { BASE_TEMPLATE, isRunning, requireRunning, untagged, variablesOf, watchSandboxes } from './sandboxes.js';

// Stands in for the service of `@e2b/code-interpreter`, on Sandpen's own contexts. Nothing listens in the box.

const PORT = '49999';
const TEMPLATE = 'code-interpreter-v1';
const DATA_ENVIRONMENT = 'data';
/** The package expects these from the start. Here each is started at its first use. */
const DEFAULT_CONTEXTS = ['python', 'javascript'];

/** Escaping a whole result of many megabytes would hold up other requests. */
const ESCAPED_AT_ONCE = 64 * 1024;

const Execute = z.object({
  code: z.string(),
  context_id: z.string().nullish(),
  language: Language.nullish(),
  env_vars: z.record(z.string(), z.string()).nullish(),
});
const NewContext = z.object({ language: Language.nullish(), cwd: z.string().nullish() });

export const isForInterpreter = ({ headers }: IncomingMessage): boolean => headers['e2b-sandbox-port'] === PORT;

/** The package's own template stands for an environment of that name, or else `data`, or else the default image. */
export async function standInFor(db: Database, org_id: string, template: string): Promise<string> {
  if (untagged(template) !== TEMPLATE) return template;
  for (const name of [TEMPLATE, DATA_ENVIRONMENT]) {
    const found = await findEnvironment(db, org_id, name).catch(ignore('not_found'));
    if (found) return name;
  }
  return BASE_TEMPLATE;
}

function resultOf({ main, text, ...formats }: CodeValue): object {
  return { type: 'result', is_main_result: main, text: text?.replace(/^(['"])(.*)\1$/s, '$2'), ...formats };
}

function linesFor(event: CodeEvent, timestamp: string): object[] {
  if (event.type === 'start') return [{ type: 'number_of_executions', execution_count: event.execution_count }];
  if (event.type === 'result') return [resultOf(event.result)];
  if (event.type === 'keepalive') return [event];
  if (event.type !== 'end') return [{ ...event, timestamp }];
  const { hint, ...error } = event.error ?? {};
  const traceback = [event.error?.traceback, hint].filter(Boolean).join('\n');
  return [...(event.error ? [{ type: 'error', ...error, traceback }] : []), { type: 'end_of_execution' }];
}

/** The JavaScript package decodes each chunk by itself, which would damage a character that two chunks share. */
export async function* asAscii(lines: object[]): AsyncGenerator<string> {
  const escaped = (character: string) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
  const text = lines.map((line) => `${JSON.stringify(line)}\n`).join('');
  const pace = createPacer();
  for (let at = 0; at < text.length; at += ESCAPED_AT_ONCE) {
    await pace();
    yield text.slice(at, at + ESCAPED_AT_ONCE).replace(/[^ -~\n]/g, escaped);
  }
}

/** One request, for a sandbox that runs. */
class InterpreterCall {
  readonly #context: E2bContext;
  readonly #exchange: E2bExchange;
  readonly #box: BoxRow;
  readonly #native: Native;
  readonly #params: { id: string };
  readonly #cwd: string;

  constructor(context: E2bContext, exchange: E2bExchange, caller: Caller, box: BoxRow) {
    const { user, cwd } = settingsOf(box);
    this.#context = context;
    this.#exchange = exchange;
    this.#box = box;
    this.#native = nativeAs(context, caller, exchange.signal);
    this.#params = { id: box.id };
    this.#cwd = cwd ?? (user ? '.' : DEFAULT_USER.home);
  }

  async answer(): Promise<void> {
    const { request, response, path } = this.#exchange;
    const [, id, restart = ''] = /^\/contexts\/([\w.-]+)(\/restart)?$/.exec(path) ?? [];
    const route = `${request.method} ${id ? `/contexts/{id}${restart}` : path}`;
    const steps: Record<string, () => Promise<object | undefined>> = {
      'POST /execute': () => this.#execute(),
      'GET /health': async () => ({}),
      'GET /contexts': () => this.#list(),
      'POST /contexts': async () => {
        const { language, cwd } = check(NewContext, parseJson(await readText(request)));
        return this.#create({ language: language ?? undefined, cwd: cwd ?? this.#cwd });
      },
      'POST /contexts/{id}/restart': () => this.#change('POST /v1/boxes/{id}/contexts/{context}/restart', id),
      'DELETE /contexts/{id}': () => this.#change('DELETE /v1/boxes/{id}/contexts/{context}', id),
    };
    const step = Object.hasOwn(steps, route) ? steps[route] : undefined;
    if (!step) throw unsupported(`${route.slice(0, 200)} of the code interpreter`);
    this.#exchange.route = `e2b:${route.split(' ')[1]}`;
    const reply = await step();
    if (reply) sendWhole(response, 200, reply);
  }

  readonly #present = ({ id, language, cwd }: Pick<CodeContext, 'id' | 'language' | 'cwd'>) => ({
    id,
    language,
    cwd: cwd ?? this.#cwd,
  });

  async #existing(): Promise<CodeContext[]> {
    return (await this.#native('GET /v1/boxes/{id}/contexts', { params: this.#params })).items;
  }

  async #list(): Promise<object[]> {
    const existing = await this.#existing();
    const unstarted = DEFAULT_CONTEXTS.filter((name) => !existing.some(({ id }) => id === name));
    return [...unstarted.map((id) => ({ id, language: id, cwd: null })), ...existing].map(this.#present);
  }

  async #create(body: { id?: string; language?: string; cwd: string }) {
    return this.#present(await this.#native('POST /v1/boxes/{id}/contexts', { params: this.#params, body }));
  }

  async #change(
    key: 'POST /v1/boxes/{id}/contexts/{context}/restart' | 'DELETE /v1/boxes/{id}/contexts/{context}',
    context = '',
  ): Promise<object> {
    await Promise.resolve(this.#native(key, { params: { ...this.#params, context } })).catch((error) => {
      if (!hasCode(error, 'not_found') || !DEFAULT_CONTEXTS.includes(context)) throw error;
    });
    return {};
  }

  /** Only a language's default context is made by a run. */
  async #contextFor({ context_id, language }: z.output<typeof Execute>): Promise<{ id: string; language: string }> {
    if (context_id && language)
      throw new SandpenError('invalid_request', 'Give a context or a language, not both.', '');
    const wanted = context_id ?? language ?? 'python';
    const id = wanted.replace(/[+#]/g, '_');
    const found = (await this.#existing()).find((each) => each.id === id);
    if (found) return found;
    if (!context_id || DEFAULT_CONTEXTS.includes(id)) return this.#create({ id, language: wanted, cwd: this.#cwd });
    throw new SandpenError('not_found', `There is no context ${JSON.stringify(id.slice(0, 200))}.`, '');
  }

  async #execute(): Promise<undefined> {
    const { request, response, signal } = this.#exchange;
    const asked = check(Execute, parseJson(await readText(request)));
    const { id, language } = await this.#contextFor(asked);
    const env = { ...(OWN_LANGUAGES.includes(language) && variablesOf(this.#box)), ...asked.env_vars };
    const body = { code: asked.code, context: id, env };
    const { chunks } = await this.#native('POST /v1/boxes/{id}/code/stream', { params: this.#params, body });
    await sendStream(response, 200, { type: 'application/x-ndjson', chunks: this.#translate(chunks) }, signal);
    return undefined;
  }

  async *#translate(lines: AsyncIterable<unknown> | Iterable<unknown>): AsyncGenerator<string> {
    const { db, clock } = this.#context;
    for await (const line of lines) {
      const event: CodeEvent = JSON.parse(`${line}`);
      // The package learns of a sandbox that was killed only from a connection that breaks.
      const box = event.type === 'end' && event.error?.name === 'ContextLost' && (await readBox(db, this.#box.id));
      if (box && !isRunning(box)) throw notRunning(box);
      yield* asAscii(linesFor(event, timeOf(clock.now())));
    }
  }
}

export function createInterpreter(context: E2bContext): (exchange: E2bExchange) => Promise<void> {
  const { db, tokens, keyWatch } = context;
  const open = watchSandboxes(context);

  /** The package sends only its traffic token with the calls on contexts. That token may be shared, so it runs no code. */
  async function callerOf({ request: { headers }, path }: E2bExchange, box_id: string): Promise<Caller> {
    const traffic = path === '/execute' ? undefined : headers['e2b-traffic-access-token']?.toString();
    const caller =
      (await tokens.callerOf('access', box_id, headers['x-access-token']?.toString())) ??
      (await tokens.callerOf('traffic', box_id, traffic));
    if (caller) return caller;
    throw new SandpenError('unauthorized', "The request lacks this sandbox's token.", 'Get it with Sandbox.connect().');
  }

  return async (exchange) => {
    const { request, response } = exchange;
    const box_id = `${request.headers['e2b-sandbox-id']}`;
    const caller = await callerOf(exchange, box_id);
    whenOver(exchange, keyWatch.watch(caller.key_id, exchange));
    const found = await findLiveBox(db, box_id);
    if (!found) throw notRunning(found);
    const box = await requireRunning(context, caller, found);
    whenOver(exchange, open.watch(box.id, exchange));
    await new InterpreterCall(context, exchange, caller, box).answer().catch((error) => {
      // Of most failures, the JavaScript package shows only the status line.
      if (error instanceof SandpenError && !response.headersSent)
        response.statusMessage = messageWithHint(error)
          .replace(/[^!-~]+/g, ' ')
          .slice(0, 1000);
      throw error;
    });
  };
}
