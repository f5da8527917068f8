import { SandpenError } from '../api/errors.js';
import { LIMITS } from '../api/limits.js';

// Finds what a COPY names. The server does so in the index of a context, for the cache's key, and the guest on the
// disk, so both must use this. A name holds one character for each of its bytes, since it need not be UTF-8.

const MAX_LINKS = 40;
/** Through links that lead back, each wildcard of a pattern multiplies the names to try. */
const MAX_TRIED_NAMES = 2 * LIMITS.contextFiles;

/** Paths start with a slash, and the top folder is the empty one. No path that is asked for leads through a link. */
export interface TreeView {
  /** A link's target, nothing for any other entry, and null if there is no entry. */
  linkAt(path: string): string | undefined | null;
  /** Nothing unless it is a folder. */
  list(path: string): string[];
}

export const toBytes = (text: string): string => Buffer.from(text).toString('latin1');
export const toText = (bytes: string): string => Buffer.from(bytes, 'latin1').toString();

/** Follows every link, as if the tree were the root. Parts that do not exist stay as they are. */
export function resolveIn(tree: Pick<TreeView, 'linkAt'>, path: string): string {
  const waiting = path.split('/').reverse();
  let resolved = '';
  for (let links = 0, name = waiting.pop(); name !== undefined; name = waiting.pop()) {
    if (name === '..') resolved = resolved.slice(0, Math.max(0, resolved.lastIndexOf('/')));
    if (/^\.{0,2}$/.test(name)) continue;
    const target = tree.linkAt(`${resolved}/${name}`);
    if (typeof target !== 'string') resolved += `/${name}`;
    else if (++links > MAX_LINKS)
      throw new SandpenError('file_error', `${toText(path)} leads through a loop of links.`);
    else {
      if (target.startsWith('/')) resolved = '';
      waiting.push(...target.split('/').reverse());
    }
  }
  return resolved;
}

export const hasWildcard = (pattern: string): boolean => /^(?:[^\\]|\\.)*?[*?[]/s.test(pattern);

/** The test for one character, or a star. */
type Token = RegExp | string | typeof STAR;
const STAR = Symbol();

function tokensOf(pattern: string): Token[] {
  const literal = (text: string) => `\\u{${text.codePointAt(text.startsWith('\\') ? 1 : 0)?.toString(16)}}`;
  return (pattern.match(/\[\^?(?:\\.|[^\]\\])+\]|\\?./gsu) ?? []).map((token) => {
    if (token === '*') return STAR;
    if (token === '?') return /./su;
    if (token.length < 3 || token[0] !== '[') return token.replace(/^\\(?=.)/s, '');
    const [, negated, members = ''] = /^\[(\^?)(.*)\]$/s.exec(token) ?? [];
    try {
      return new RegExp(`[${negated}${members.replace(/\\.|[^-]/gsu, literal)}]`, 'u');
    } catch {
      throw new SandpenError('invalid_request', `${token} is not a range of characters.`, 'Write it like [a-z].');
    }
  });
}

const accepts = (token: Token | undefined, character: string): boolean =>
  token instanceof RegExp ? token.test(character) : token === character;

/** Go's `filepath.Match`. It returns only to the last star, so no pattern takes exponential time, as a RegExp could. */
export function matcherFor(pattern: string): (name: string) => boolean {
  const tokens = tokensOf(pattern);
  return (name) => {
    const characters = [...name];
    let next = 0;
    let retry: { next: number; at: number } | undefined;
    for (let at = 0; at < characters.length; ) {
      const [token, character = ''] = [tokens[next], characters[at]] as const;
      if (token === STAR) retry = { next: ++next, at };
      else if (accepts(token, character)) [next, at] = [next + 1, at + 1];
      else if (retry) [next, at] = [retry.next, ++retry.at];
      else return false;
    }
    return tokens.slice(next).every((token) => token === STAR);
  };
}

/** How many characters the pattern can match at one end of a text, in rising order. It makes one pass for each token. */
export function matchedLengths(pattern: string, text: string[], end: 'start' | 'end'): number[] {
  const tokens = end === 'start' ? tokensOf(pattern) : tokensOf(pattern).reverse();
  const characters = end === 'start' ? text : text.toReversed();
  const all = Array.from({ length: characters.length + 1 }, (_, length) => length);
  let lengths = [0];
  for (const token of tokens) {
    if (token === STAR) lengths = all.slice(lengths[0] ?? all.length);
    else lengths = lengths.filter((at) => accepts(token, characters[at] ?? '')).map((at) => at + 1);
  }
  return lengths;
}

export interface Found {
  /** The last part of the path as it was written, which a copy in a folder gets. */
  name: string;
  /** With every link followed. */
  path: string;
}

/** `findSources` in steps, for a caller that has other work to let in between them. */
export function* searchSources(tree: TreeView, pattern: string): Generator<void, Found[]> {
  if (pattern.length > LIMITS.pathBytes)
    throw new SandpenError('too_large', `A source is over ${LIMITS.pathBytes} characters long.`, 'Shorten it.');
  const parts = resolveIn({ linkAt: () => undefined }, pattern)
    .split('/')
    .slice(1);
  let found: Found[] = [{ name: '', path: '' }];
  let tried = 0;
  for (const part of parts) {
    const matches = hasWildcard(part) ? matcherFor(part) : undefined;
    const folders = found;
    found = [];
    for (const { path: folder } of folders) {
      const names = matches ? tree.list(folder).toSorted() : [toBytes(part)];
      tried += names.length;
      if (tried > MAX_TRIED_NAMES) {
        const message = `${pattern.slice(0, 200)} would be tried on over ${MAX_TRIED_NAMES} names.`;
        throw new SandpenError('too_large', message, 'Use fewer wildcards, or copy a whole folder.');
      }
      yield;
      for (const name of names) {
        yield;
        if (matches && !matches(toText(name))) continue;
        const path = resolveIn(tree, `${folder}/${name}`);
        if (path === '' || tree.linkAt(path) !== null) found.push({ name, path });
      }
    }
  }
  return found;
}

/** The entries that a pattern names, in order. A `..` cannot climb above the top. */
export function findSources(tree: TreeView, pattern: string): Found[] {
  const search = searchSources(tree, pattern);
  for (;;) {
    const step = search.next();
    if (step.done) return step.value;
  }
}
