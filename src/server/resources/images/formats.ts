import { createHash } from 'node:crypto';
import { z } from 'zod';
import { SandpenError } from '../../../api/errors.js';
import { Variables } from '../../../api/fields.js';
import { LIMITS, MiB } from '../../../api/limits.js';
import { formatSize } from '../../../api/units.js';
import { measureJson } from '../../../protocol/json.js';
import { ImageConfig } from './config.js';

export const DIGEST = /^(?:sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$/;

const algorithmOf = (digest: string): string => digest.slice(0, digest.indexOf(':'));

export function damaged(message: string): SandpenError {
  return new SandpenError('invalid_request', message, 'Build or save the image again.');
}

/** Passes bytes on, and throws in place of ending unless they are the ones expected. */
export async function* verified(
  chunks: AsyncIterable<Uint8Array> | Iterable<Uint8Array>,
  { digest, size }: { digest?: string; size?: number },
  what: string,
): AsyncGenerator<Uint8Array> {
  const hash = digest ? createHash(algorithmOf(digest)) : undefined;
  let bytes = 0;
  for await (const chunk of chunks) {
    bytes += chunk.length;
    if (size !== undefined && bytes > size) throw damaged(`${what} is longer than its stated ${size} bytes.`);
    hash?.update(chunk);
    yield chunk;
  }
  if (size !== undefined && bytes < size) throw damaged(`${what} is shorter than its stated ${size} bytes.`);
  if (digest && digest !== `${algorithmOf(digest)}:${hash?.digest('hex')}`)
    throw damaged(`${what} does not match its digest, ${digest}.`);
}

/** What the distribution spec asks registries to accept for a manifest. */
const DOCUMENT_BYTES = 4 * MiB;
const MAX_DEPTH = 32;
/** In one list. Checking a wrong one costs far more than reading it. */
const MAX_DESCRIPTORS = 10_000;
const MAX_LAYERS = 128;
const MAX_INDEXES = 4;
export const ARCHITECTURE = process.arch === 'x64' ? 'amd64' : process.arch;
const PLATFORM = `linux/${ARCHITECTURE}`;

const Platform = z.object({ os: z.string().max(40), architecture: z.string().max(40), variant: z.string().nullish() });

const Descriptor = z.object({
  digest: z.string().regex(DIGEST),
  size: z.int().min(0),
  platform: Platform.nullish(),
  annotations: z.record(z.string(), z.string()).nullish(),
});
export type Descriptor = z.output<typeof Descriptor>;

/** An index or an image's manifest. Docker's and OCI's differ only in their media types. */
export const Manifest = z.object({
  schemaVersion: z.int(),
  manifests: z.array(Descriptor).max(MAX_DESCRIPTORS).optional(),
  config: Descriptor.optional(),
  layers: z.array(Descriptor).max(MAX_DESCRIPTORS).nullish(),
});

const Config = z.object({
  os: Platform.shape.os.optional(),
  architecture: Platform.shape.architecture.optional(),
  config: ImageConfig.extend({ Env: z.array(z.string()).nullish() }).nullish(),
  rootfs: z.object({ diff_ids: z.array(z.string().regex(/^sha256:[0-9a-f]{64}$/)).nullish() }),
});

/** Stored bytes. An old `docker save` states no digest for a layer, and then the diff id alone vouches for it. */
export interface Blob {
  digest?: string;
  size: number;
  open(signal: AbortSignal): AsyncIterable<Uint8Array>;
}

/** An image that a registry or an archive offers. */
export interface Offer {
  digest: string;
  variables: Record<string, string>;
  config: ImageConfig;
  /** Bottom first. An id is the hex of a diff id. */
  layers: { id: string; blob: Blob }[];
}

export async function readDocument(chunks: AsyncIterable<Uint8Array>, what: string): Promise<Buffer> {
  const all: Uint8Array[] = [];
  let bytes = 0;
  for await (const chunk of chunks) {
    bytes += chunk.length;
    if (bytes > DOCUMENT_BYTES) throw damaged(`${what} is over ${formatSize(DOCUMENT_BYTES)}.`);
    all.push(chunk);
  }
  return Buffer.concat(all);
}

/** Its errors quote nothing of the document, which may hold a token. */
export function parseDocument<Schema extends z.ZodType>(schema: Schema, bytes: Buffer, what: string): z.output<Schema> {
  const text = bytes.toString();
  // A million empty objects fit in a document, and would take seconds and gigabytes to refuse.
  const { depth, commas } = measureJson(text);
  if (commas >= LIMITS.jsonValues) throw damaged(`${what} holds over ${LIMITS.jsonValues} values.`);
  if (depth > MAX_DEPTH) throw damaged(`${what} nests deeper than ${MAX_DEPTH} levels.`);
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    throw damaged(`${what} is not JSON.`);
  }
  const { data, error } = schema.safeParse(value);
  if (!error) return data;
  throw damaged(`${what} has a missing or invalid ${error.issues[0]?.path.join('.').slice(0, 100) || 'structure'}.`);
}

function otherPlatform(offered: string[]): SandpenError {
  const list = [...new Set(offered)].slice(0, 20).join(', ') || 'no platform';
  const message = `The image is for ${list}, and this server runs ${PLATFORM}.`;
  return new SandpenError('unsupported', message, `Build it with --platform ${PLATFORM}.`);
}

/** The entries of an index that this host can run, best first: a later variant needs a newer processor. */
export function runnable(manifests: Descriptor[]): [Descriptor, ...Descriptor[]] {
  const nameOf = ({ platform }: Descriptor) => (platform ? `${platform.os}/${platform.architecture}` : PLATFORM);
  const rank = ({ platform }: Descriptor) => (!platform ? 1 : /^(|v1|v8)$/.test(platform.variant ?? '') ? 0 : 2);
  const [best, ...others] = manifests.filter((each) => nameOf(each) === PLATFORM).sort((a, b) => rank(a) - rank(b));
  if (!best) throw otherPlatform(manifests.map(nameOf).filter((name) => name !== 'unknown/unknown'));
  return [best, ...others];
}

export function offerOf(digest: string, configBytes: Buffer, blobs: Blob[]): Offer {
  const { os, architecture, config, rootfs } = parseDocument(Config, configBytes, "The image's config");
  const platform = `${os || 'linux'}/${architecture || ARCHITECTURE}`;
  if (platform !== PLATFORM) throw otherPlatform([platform]);
  const ids = (rootfs.diff_ids ?? []).map((diffId) => diffId.slice('sha256:'.length));
  if (ids.length !== blobs.length)
    throw damaged(`The manifest has ${blobs.length} layers, and the config has ${ids.length}.`);
  if (ids.length === 0) throw damaged('The image has no layers.');
  if (ids.length > MAX_LAYERS)
    throw damaged(`The image has ${ids.length} layers, and at most ${MAX_LAYERS} can be used.`);
  const layers = blobs.map((blob, at) => ({ id: ids[at] ?? '', blob }));
  const { Env, ...rest } = config ?? {};
  return { digest, variables: variablesOf(Env ?? []), config: rest, layers };
}

function variablesOf(lines: string[]): Record<string, string> {
  const pairs = lines.map((line) => /^([a-zA-Z_][\w.-]*)=(.*)$/s.exec(line)?.slice(1));
  const { data, error } = Variables.safeParse(Object.fromEntries(pairs.filter((pair) => pair !== undefined)));
  if (error) throw damaged(`The image's Env is refused: it ${error.issues[0]?.message}.`);
  return data;
}

/** A registry or an OCI archive. Nothing that it returns has been verified. */
export type Fetch = (kind: 'manifests' | 'blobs', digest: string, signal: AbortSignal) => AsyncIterable<Uint8Array>;

/** Goes from a manifest, through any indexes, to this platform's image. Without `digest`, the config's digest names it. */
export async function followManifest(
  top: { bytes: Buffer; digest?: string },
  fetch: Fetch,
  signal: AbortSignal,
): Promise<Offer> {
  const read = (kind: 'manifests' | 'blobs', descriptor: Descriptor, what: string) =>
    readDocument(verified(fetch(kind, descriptor.digest, signal), descriptor, what), what);
  const blobOf = ({ digest, size }: Descriptor): Blob => ({ digest, size, open: (own) => fetch('blobs', digest, own) });

  for (let depth = 0, { bytes } = top; depth <= MAX_INDEXES; depth++) {
    const { schemaVersion, manifests, config, layers } = parseDocument(Manifest, bytes, 'The manifest');
    if (schemaVersion !== 2) {
      const message = `The manifest has schema version ${schemaVersion}, and Sandpen reads only version 2.`;
      throw new SandpenError('unsupported', message, 'Push the image again with a current tool.');
    }
    if (config && !manifests) {
      const configBytes = await read('blobs', config, "The image's config");
      return offerOf(top.digest ?? config.digest, configBytes, (layers ?? []).map(blobOf));
    }
    if (config || !manifests) throw damaged('The manifest must be either an image or an index.');
    bytes = await read('manifests', runnable(manifests)[0], 'The manifest');
  }
  throw damaged(`The image's indexes nest deeper than ${MAX_INDEXES} levels.`);
}
