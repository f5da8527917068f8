import { z } from 'zod';
import { SandpenError } from '../../../api/errors.js';
import { sha256 } from '../../platform/util/ids.js';
import {
  type Blob,
  type Descriptor,
  DIGEST,
  damaged,
  type Fetch,
  followManifest,
  Manifest,
  type Offer,
  offerOf,
  parseDocument,
  readDocument,
  runnable,
  verified,
} from './formats.js';
import { parseReference, type Reference } from './reference.js';
import { notAnImage, type Spool } from './spool.js';

const SavedImages = z.array(
  z.object({ Config: z.string(), RepoTags: z.array(z.string()).nullish(), Layers: z.array(z.string()).nullish() }),
);
const NAME_ANNOTATIONS = ['io.containerd.image.name', 'org.opencontainers.image.ref.name'];

/** `wanted` picks the image where the archive holds several. */
export function readArchive(spool: Spool, wanted: Reference, signal: AbortSignal): Promise<Offer> {
  // A new `docker save` has both, and its index may name platforms that were not saved.
  if (spool.has('manifest.json')) return readSaved(spool, wanted, signal);
  if (spool.has('index.json')) return readOci(spool, wanted, signal);
  throw notAnImage();
}

async function readSaved(spool: Spool, wanted: Reference, signal: AbortSignal): Promise<Offer> {
  const blobAt = (name: string): Blob => ({ ...spool.file(name), digest: digestInName(name) });
  const read = (blob: Blob, what: string) => readDocument(verified(blob.open(signal), blob, what), what);
  const images = parseDocument(SavedImages, await read(blobAt('manifest.json'), 'manifest.json'), 'manifest.json');
  const { Config, Layers } = choose(images, wanted, (image) => ({ id: image.Config, names: image.RepoTags ?? [] }));
  const config = await read(blobAt(Config), "The image's config");
  return offerOf(`sha256:${sha256(config)}`, config, (Layers ?? []).map(blobAt));
}

async function readOci(spool: Spool, wanted: Reference, signal: AbortSignal): Promise<Offer> {
  const fetch: Fetch = (_kind, digest, own) => spool.file(`blobs/${digest.replace(':', '/')}`).open(own);
  const index = await readDocument(spool.file('index.json').open(signal), 'index.json');
  const { manifests = [] } = parseDocument(Manifest, index, 'index.json');
  const namesOf = ({ annotations }: Descriptor) => NAME_ANNOTATIONS.flatMap((key) => annotations?.[key] ?? []);
  // Entries with no name are the variants of one image.
  const chosen = choose(runnable(manifests), wanted, (each) => ({
    id: namesOf(each).length > 0 ? each.digest : '',
    names: namesOf(each),
  }));
  const content = verified(fetch('manifests', chosen.digest, signal), chosen, 'The manifest');
  return followManifest({ bytes: await readDocument(content, 'The manifest') }, fetch, signal);
}

function digestInName(name: string): string | undefined {
  const [, algorithm = 'sha256', hex, oldHex] = /^blobs\/(\w+)\/(\w+)$|^(\w+)\.json$/.exec(name) ?? [];
  const digest = `${algorithm}:${hex ?? oldHex}`;
  return DIGEST.test(digest) ? digest : undefined;
}

function choose<Item>(
  items: Item[],
  wanted: Reference,
  describe: (item: Item) => { id: string; names: string[] },
): Item {
  const [first] = items;
  if (!first) throw damaged('The archive holds no image.');
  if (items.every((item) => describe(item).id === describe(first).id)) return first;
  const named = (fits: (name: string) => boolean) => items.filter((item) => describe(item).names.some(fits));
  // An OCI archive may give only a tag, which several images can share.
  const tagged = named((name) => name === wanted.version).filter((item) => describe(item).names.length === 1);
  const isOneImage = new Set(tagged.map((item) => describe(item).id)).size === 1;
  const [found] = [
    ...named((name) => parseReference(name)?.canonical === wanted.canonical),
    ...(isOneImage ? tagged : []),
  ];
  if (found) return found;
  const names = items.flatMap((item) => describe(item).names).join(', ');
  throw new SandpenError(
    'invalid_request',
    `The archive holds several images: ${names.slice(0, 500) || 'none has a name'}.`,
    'Give one of their names as --name, or save only one.',
  );
}
