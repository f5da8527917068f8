import { SandpenError } from '../../../api/errors.js';
import type { PullImage } from '../../../api/images.js';
import type { Caller } from '../../platform/calls.js';
import { makeDurable } from '../../platform/database/durability.js';
import type { ImageRow } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import { type Dialler, destinationOf } from '../../platform/net/dialler.js';
import { inBackground } from '../../platform/util/async.js';
import { newId } from '../../platform/util/ids.js';
import type { Driver } from '../../runtime/driver.js';
import type { Vault } from '../vault/index.js';
import { accessFor } from './access.js';
import { readArchive, spoolTar } from './archive.js';
import { DIGEST, type Offer } from './formats.js';
import { createFreeSpace, decompress, installLayers, type Report } from './install.js';
import type { LayerGC } from './layer-gc.js';
import { refuseIfPuller } from './named.js';
import { type Reference, requireReference } from './reference.js';
import { readRegistry, registryUrl } from './registry.js';
import { findImage, isHostImage, recordedLayers, saveImage } from './rows.js';

export interface ImporterParts {
  driver: Driver;
  dialler: Dialler;
  vault: Vault;
  /** Where an archive is spooled, in an unlinked file, while it is imported. */
  dataDir: string;
}

interface PullOptions {
  signal: AbortSignal;
  /** If an image has this id, an earlier attempt finished. */
  id?: string;
  report?: Report;
}

/** The two ways in which an image arrives. */
export function createImporter(
  platform: Platform,
  { driver, dialler, vault, dataDir }: ImporterParts,
  layerGC: LayerGC,
) {
  const freeSpace = createFreeSpace(driver, platform.settings);

  async function store(
    caller: Caller,
    offer: Offer,
    { secret, ...names }: Pick<ImageRow, 'name' | 'reference' | 'source'> & { secret?: string },
    { id = newId('image'), ...options }: PullOptions,
  ): Promise<ImageRow> {
    try {
      using held = await layerGC.hold(offer.layers.map((layer) => layer.id));
      const signal = AbortSignal.any([options.signal, held.signal]);
      const owned = new Map((await recordedLayers(platform.db, caller.org_id)).map((layer) => [layer.id, layer.size]));
      const layers = await installLayers(
        { layers: driver.disks.layers, freeSpace },
        { offer, owned, ...options, signal },
      );
      const content = {
        digest: offer.digest,
        layers: JSON.stringify(layers),
        variables: JSON.stringify(offer.variables),
      };
      const image = await saveImage(platform, caller, { id, ...names, ...content }, { secret });
      // The usual sync comes before a reply's head, which a pull that streams its progress has already sent.
      await makeDurable(platform.db);
      return image;
    } finally {
      // Removes the layers that a failure left, or those of the image that this one replaced.
      await inBackground(platform, 'removing unused layers', layerGC.collect());
    }
  }

  return {
    async pull(caller: Caller, request: PullImage, options: PullOptions): Promise<ImageRow> {
      refuseIfPuller(driver.capabilities.pullsImages);
      const reference = requireOwnName(request.reference);
      const earlier = options.id && (await findImage(platform.db, caller.org_id, options.id));
      if (earlier) return earlier;
      const access = await accessFor(platform, vault, caller, destinationOf(registryUrl(reference)), request.secret);
      const names = { name: request.reference, reference: reference.canonical, secret: access.secret?.name };
      try {
        const offer = await readRegistry(dialler, access, reference, options.signal);
        return await store(caller, offer, { ...names, source: 'registry' }, options);
      } catch (error) {
        // Here a damaged image is the registry's fault, and not the request's.
        if (!(error instanceof SandpenError) || error.code !== 'invalid_request') throw error;
        throw new SandpenError('upstream_failed', error.message, 'Try again, or have the image built and pushed anew.');
      }
    },

    async import(
      caller: Caller,
      name: string,
      archive: AsyncIterable<Uint8Array>,
      signal: AbortSignal,
    ): Promise<ImageRow> {
      refuseIfPuller(driver.capabilities.pullsImages);
      const reference = requireOwnName(name);
      if (DIGEST.test(reference.version)) {
        const hint = 'Give NAME or NAME:TAG.';
        throw new SandpenError('invalid_request', 'Only a pull can vouch for a name that has a digest.', hint);
      }
      await using spool = await spoolTar(freeSpace.bounded(decompress(archive), 'The archive'), dataDir);
      const offer = await readArchive(spool, reference, signal);
      return await store(caller, offer, { name, reference: reference.canonical, source: 'archive' }, { signal });
    },
  };
}

function requireOwnName(name: string): Reference {
  if (!isHostImage(name)) return requireReference(name);
  throw new SandpenError('invalid_request', 'The image host is built in, and cannot be replaced.', 'Use another name.');
}
