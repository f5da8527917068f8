import type { Archive } from '../plan/archive.js';
import { type Action, type Copy, type Pair, type Run, SCRIPT_PATH } from '../plan/index.js';
import { parseWord } from '../plan/words.js';
import { invalid, type Options, parseMount, splitFlags } from './flags.js';
import { type Instruction, splitWords } from './instructions.js';

/** An instruction, with its flags apart from the `rest`. */
interface Parts extends Instruction {
  flags: Options;
  context: Archive;
}

const NANOSECONDS: Record<string, number> = { ns: 1, us: 1e3, µs: 1e3, ms: 1e6, s: 1e9, m: 60e9, h: 3600e9 };

/** The exec form. Anything that is not a JSON list is a line for a shell, such as `[ -f a ] || exit`. */
function listIn(text: string): string[] | undefined {
  let value: unknown;
  try {
    value = text.startsWith('[') ? JSON.parse(text) : undefined;
  } catch {
    return undefined;
  }
  if (!Array.isArray(value)) return undefined;
  if (value.every((item) => typeof item === 'string' && !item.includes('\0'))) return value;
  throw invalid('A list may hold only strings, with no NUL character.');
}

const wordsOf = ({ rest, escape: escapeCharacter }: Parts) => listIn(rest) ?? splitWords(rest, escapeCharacter);

/** `NAME=VALUE...`, or the older `NAME VALUE`, whose value is all the rest of the line. */
function pairsOf({ keyword, rest, escape: escapeCharacter }: Parts): Pair[] {
  const words = splitWords(rest, escapeCharacter);
  const [first = ''] = words;
  const isOlder = !first.includes('=') && words.length > 1;
  const pairs = isOlder ? [[first, rest.slice(first.length).trim()]] : words.map((word) => word.split(/=(.*)/s));
  return pairs.map(([name = '', value]) => {
    if (name && value !== undefined) return [parseWord(name, escapeCharacter), parseWord(value, escapeCharacter)];
    throw invalid(
      `${keyword} takes NAME=VALUE, and not ${name.slice(0, 50) || '='}.`,
      'Quote a value that has spaces.',
    );
  });
}

function readRun(parts: Parts): Run {
  const { flags, rest, heredocs, context } = parts;
  flags.choice('security', 'sandbox');
  const run = {
    op: 'run',
    mounts: flags.all('mount').map((text) => parseMount(text, parts.escape, context)),
    offline: flags.choice('network', 'default', 'none') === 'none',
  } as const;
  const [first] = heredocs;
  if (first?.marker === rest && first.content.startsWith('#!'))
    return { ...run, command: [SCRIPT_PATH], script: first.content };
  if (first?.marker === rest) return { ...run, command: first.content };
  const list = listIn(rest);
  if (list?.length === 0) throw invalid('RUN needs a command.');
  return { ...run, command: list ?? [rest, ...heredocs.map(({ raw }) => raw)].join('\n') };
}

function readCopy(parts: Parts): Copy {
  const { keyword, flags, heredocs, context } = parts;
  const adds = keyword === 'ADD';
  const words = wordsOf(parts);
  const to = words.pop();
  if (to === undefined || words.length === 0) throw invalid(`${keyword} needs a source and a destination.`);
  if (to.startsWith('<<')) throw invalid(`The destination of ${keyword} cannot be a heredoc.`);
  // It only lets Docker reuse a layer on another base.
  flags.flag('link');
  const inHeredocs = new Set(heredocs.flatMap(({ marker }) => marker.split(' ')));
  return {
    op: 'copy',
    from: (adds ? undefined : flags.word('from')) ?? context,
    sources: words.filter((word) => !inHeredocs.has(word)).map((word) => parseWord(word, parts.escape)),
    files: heredocs.map(({ name, content, isQuoted }) => ({
      name,
      content: isQuoted ? [content] : parseWord(content, parts.escape, 'text'),
    })),
    to: parseWord(to, parts.escape),
    owner: flags.word('chown'),
    mode: flags.word('chmod'),
    adds,
    checksum: adds ? flags.word('checksum') : undefined,
  };
}

/** Reads a duration as Go writes it, such as `1m30s`. */
function nanosecondsOf(flags: Options, name: string): number | undefined {
  const text = flags.text(name);
  if (text === undefined || text === '0') return undefined;
  const terms = [...text.matchAll(/(\d{1,9}(?:\.\d{1,9})?)(ns|us|µs|ms|s|m|h)/gy)];
  if (text === '' || terms.map(([term]) => term).join('') !== text)
    throw invalid(`HEALTHCHECK --${name} cannot be ${text}.`, 'Give a duration, such as 30s or 1m30s.');
  return Math.round(terms.reduce((sum, [, count, unit = '']) => sum + Number(count) * (NANOSECONDS[unit] ?? 0), 0));
}

function readHealthcheck({ flags, rest }: Parts): Action {
  if (rest.toUpperCase() === 'NONE') return { op: 'healthcheck', check: { Test: ['NONE'] } };
  const [, command] = /^CMD\s+(.+)$/is.exec(rest) ?? [];
  if (!command) throw invalid('HEALTHCHECK takes NONE, or CMD and a command.');
  const list = listIn(command);
  const retries = flags.text('retries');
  if (retries !== undefined && !/^\d{1,9}$/.test(retries)) throw invalid('HEALTHCHECK --retries must be a number.');
  const check = {
    Test: list ? ['CMD', ...list] : ['CMD-SHELL', command],
    Interval: nanosecondsOf(flags, 'interval'),
    Timeout: nanosecondsOf(flags, 'timeout'),
    StartPeriod: nanosecondsOf(flags, 'start-period'),
    StartInterval: nanosecondsOf(flags, 'start-interval'),
    Retries: Number(retries) || undefined,
  };
  return { op: 'healthcheck', check };
}

function readArgs({ rest, escape: escapeCharacter }: Parts): Action {
  const args = splitWords(rest, escapeCharacter).map((word) => word.split(/=(.*)/s));
  if (args.some(([name = '']) => !/^[a-zA-Z_][\w.-]*$/.test(name)))
    throw invalid('ARG takes NAME or NAME=VALUE.', 'Quote a value that has spaces.');
  return {
    op: 'arg',
    args: args.map(([name = '', value]) => [name, value === undefined ? undefined : parseWord(value, escapeCharacter)]),
  };
}

function readOnbuild(parts: Parts): Action {
  const [, word = '', rest = ''] = /^(\S*)\s*(.*)$/s.exec(parts.rest) ?? [];
  const keyword = word.toUpperCase();
  if (['ONBUILD', 'FROM', 'MAINTAINER'].includes(keyword)) throw invalid(`ONBUILD cannot hold ${keyword}.`);
  // A fault in it is reported now, to its author.
  actionOf({ ...parts, keyword, rest }, parts.context);
  return { op: 'onbuild', instruction: [parts.rest, ...parts.heredocs.map(({ raw }) => raw)].join('\n') };
}

function readShell({ rest }: Parts): Action {
  const command = listIn(rest);
  if (!command?.length) throw invalid('SHELL takes a list.', 'Write it like: SHELL ["/bin/bash", "-c"]');
  return { op: 'shell', command };
}

function onlyWord(parts: Parts) {
  if (splitWords(parts.rest, parts.escape).length > 1) throw invalid(`${parts.keyword} takes one word.`);
  return parseWord(parts.rest, parts.escape);
}

const allWords = (parts: Parts) => wordsOf(parts).map((word) => parseWord(word, parts.escape));

const READERS: Record<string, (parts: Parts) => Action> = {
  ADD: readCopy,
  ARG: readArgs,
  CMD: ({ rest }) => ({ op: 'cmd', command: listIn(rest) ?? rest }),
  COPY: readCopy,
  ENTRYPOINT: ({ rest }) => ({ op: 'entrypoint', command: listIn(rest) ?? rest }),
  ENV: (parts) => ({ op: 'env', pairs: pairsOf(parts) }),
  EXPOSE: (parts) => ({ op: 'expose', values: allWords(parts) }),
  HEALTHCHECK: readHealthcheck,
  LABEL: (parts) => ({ op: 'label', pairs: pairsOf(parts) }),
  MAINTAINER: ({ rest }) => ({ op: 'label', pairs: [[['org.opencontainers.image.authors'], [rest]]] }),
  ONBUILD: readOnbuild,
  RUN: readRun,
  SHELL: readShell,
  STOPSIGNAL: (parts) => ({ op: 'stopsignal', value: onlyWord(parts) }),
  USER: (parts) => ({ op: 'user', value: onlyWord(parts) }),
  VOLUME: (parts) => ({ op: 'volume', values: allWords(parts) }),
  WORKDIR: (parts) => ({ op: 'workdir', path: parseWord(parts.rest, parts.escape) }),
};

/** What an instruction other than FROM stands for. */
export function actionOf(instruction: Instruction, context: Archive): Action {
  const { keyword } = instruction;
  const read = Object.hasOwn(READERS, keyword) ? READERS[keyword] : undefined;
  if (!read)
    throw invalid(
      `The instruction ${keyword.slice(0, 100)} is not supported.`,
      `If it belongs to the line before, end that with ${instruction.escape}`,
    );
  const { flags, rest } = splitFlags(instruction);
  if (rest === '') throw invalid(`${keyword} needs an argument.`);
  const action = read({ ...instruction, flags, rest, context });
  flags.refuseOthers();
  return action;
}
