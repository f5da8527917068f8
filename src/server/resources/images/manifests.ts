import { SandpenError } from '../../../api/errors.js';
import { damaged, verified } from './digests.js';
import {
  type Blob,
  type Descriptor,
  Manifest,
  type Offer,
  offerOf,
  parseDocument,
  readDocument,
  runnable,
} from './formats.js';

const MAX_INDEXES = 4;

/** A registry or an OCI archive. Nothing that it returns has been verified. */
export type Fetch = (kind: 'manifests' | 'blobs', digest: string, signal: AbortSignal) => AsyncIterable<Uint8Array>;

/** Goes from a manifest, through any indexes, to this platform's image. Without `digest`, its config's names it. */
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
