import { isDeepStrictEqual } from 'node:util';
import { hasCode, messageOf, SandpenError } from '../../../api/errors.js';
import type { Page, PageQuery } from '../../../api/fields.js';
import type { Image, PullImage } from '../../../api/images.js';
import { covers } from '../../../api/scopes.js';
import { createKeyedMutex } from '../../../protocol/keyed-mutex.js';
import type { Actor, Caller } from '../../platform/calls.js';
import { makeDurable } from '../../platform/database/durability.js';
import { fetchPage } from '../../platform/database/paging.js';
import type { ImageRow } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import { type Dialler, destinationOf } from '../../platform/net/dialler.js';
import { traced } from '../../platform/tracing.js';
import { inBackground, untilAborted } from '../../platform/util/async.js';
import { newId } from '../../platform/util/ids.js';
import type { Driver } from '../../runtime/driver.js';
import type { Vault } from '../vault/index.js';
import { accessFor } from './access.js';
import { readArchive, spoolTar } from './archive.js';
import type { ImageConfig } from './config.js';
import { decompress } from './decompress.js';
import { DIGEST, type Offer } from './formats.js';
import { createFreeSpace } from './free-space.js';
import { installLayers, patchIdsOf, type Report } from './install.js';
import { createLayerGC, type LayerGC, type Unrecorded } from './layer-gc.js';
import { nameForPuller, refuseIfPuller } from './named.js';
import { parseReference, type Reference, requireReference } from './reference.js';
import { type Artifact, readArtifact, readRegistry, registryUrl } from './registry.js';
import {
  findImage,
  HOST_IMAGE,
  isHostImage,
  layerIdsOf,
  ORIGINS_TOPIC,
  presentHostImage,
  presentImage,
  recordedLayers,
  saveImage,
} from './rows.js';

/** Its layers are safe from collection until it is disposed. */
interface ResolvedImage extends Disposable {
  name: string;
  /** Ids, bottom first, each once. The built-in image has none. */
  layers: string[];
  variables: Record<string, string>;
  /** Absent for `host`, on a driver that pulls for itself, and for an image that 0.1.0 stored: see `requireConfig`. */
  config?: ImageConfig;
}

export type Images = ReturnType<typeof createImages>;

interface Parts extends ImporterParts {
  unused: Unrecorded;
}

function missing(name: string, hint = 'See which there are: sandpen image list'): SandpenError {
  return new SandpenError('not_found', `There is no image named ${name.slice(0, 300)}.`, hint);
}

export function createImages(platform: Platform, parts: Parts) {
  const { db, audit, notifier } = platform;
  const { driver } = parts;
  const layerGC = createLayerGC(platform, driver.disks.layers, parts.unused);
  const importer = createImporter(platform, parts, layerGC);
  const inTurn = createKeyedMutex();

  async function holdImage(org_id: string, ref: string): Promise<ResolvedImage | undefined> {
    const row = await findImage(db, org_id, ref);
    if (!row) return undefined;
    const layers = layerIdsOf(row);
    const held = await layerGC.hold(layers);
    // It may have been removed before the hold began.
    const present = await Promise.all(layers.map((id) => driver.disks.layers.has(id).catch(() => false)));
    const config = row.config ? JSON.parse(row.config) : undefined;
    if (present.every(Boolean))
      return { name: row.name, layers, variables: JSON.parse(row.variables), config, ...held };
    held[Symbol.dispose]();
    return undefined;
  }

  /** Boxes that ask for one image at once share a single pull. */
  async function pullOnce(caller: Caller, ref: string, signal: AbortSignal): Promise<void> {
    const reference = parseReference(ref);
    if (!reference) throw missing(ref);
    if (!covers(caller.scopes, 'environments:write'))
      throw missing(ref, `Pull it with a key that has the scope environments:write: sandpen image pull ${ref}`);
    const pulling = inTurn(`${caller.org_id} ${reference.canonical}`, async () => {
      signal.throwIfAborted();
      using found = await holdImage(caller.org_id, ref);
      if (!found) await importer.pull(caller, { reference: ref }, { signal });
    });
    await untilAborted(pulling, signal).catch((error: SandpenError) => {
      throw hasCode(error, 'forbidden')
        ? missing(ref, `It could not be pulled. ${error.message} ${error.hint}`)
        : error;
    });
  }

  return {
    ...importer,
    ...layerGC,

    /** Finds the org's image, or else pulls it if the caller may. */
    async resolve(caller: Caller, ref: string, signal: AbortSignal): Promise<ResolvedImage> {
      if (driver.capabilities.pullsImages)
        return {
          name: nameForPuller(driver.capabilities.pullsImages, caller, ref),
          layers: [],
          variables: {},
          ...(await layerGC.hold([])),
        };
      if (isHostImage(ref))
        return { name: HOST_IMAGE, layers: [], variables: driver.host.variables, ...(await layerGC.hold([])) };
      const hold = () => holdImage(caller.org_id, ref);
      const image = (await hold()) ?? (await pullOnce(caller, ref, signal).then(hold));
      if (!image) throw missing(ref);
      return image;
    },

    /** The config of a resolved image, or of the one under an environment. 0.1.0 kept none, so it may have to be fetched. */
    async requireConfig(
      caller: Caller,
      { name, layers, config }: Pick<ResolvedImage, 'name' | 'layers' | 'config'>,
      signal: AbortSignal,
    ): Promise<ImageConfig> {
      if (config) return config;
      if (driver.capabilities.pullsImages) {
        const message = `This server cannot read the config of ${name}: its cluster's nodes pull the images.`;
        throw new SandpenError('unsupported', message, 'Say what the image would: -u USER --cwd DIR --start LINE');
      }
      if (isHostImage(name)) return {};
      const row = await findImage(db, caller.org_id, name);
      const isSame = row && isDeepStrictEqual(layerIdsOf(row), layers);
      if (isSame && row.config) return JSON.parse(row.config);
      if (isSame && row.source === 'registry') return importer.fetchConfig(caller, row, signal);
      const message = `The image ${name} was stored by an earlier release, which kept only the variables of its config.`;
      throw new SandpenError('wrong_state', message, `Import or pull the same image again, as ${name}.`);
    },

    async list(org_id: string, { limit, cursor, name }: PageQuery & { name?: string }): Promise<Page<Image>> {
      if (name !== undefined) {
        const row = await findImage(db, org_id, name);
        return { items: row ? [presentImage(row)] : [], next_cursor: null };
      }
      const query = db.selectFrom('images').selectAll().where('org_id', '=', org_id);
      const page = await fetchPage(query, { limit, cursor }, presentImage);
      // The built-in image is the oldest of all, and so comes last.
      if (page.next_cursor || page.items.length === limit)
        return { ...page, next_cursor: page.items.at(-1)?.id ?? null };
      return { ...page, items: [...page.items, presentHostImage(driver.host.variables)] };
    },

    async remove(actor: Actor, name: string): Promise<void> {
      if (isHostImage(name))
        throw new SandpenError(
          'invalid_request',
          'The image host is built in, and cannot be removed.',
          'Name another.',
        );
      await db.transaction().execute(async (trx) => {
        const row = await findImage(trx, actor.org_id, name);
        if (!row) throw missing(name);
        await trx.deleteFrom('images').where('id', '=', row.id).execute();
        await audit(trx, actor, 'image.remove', row.name, { digest: row.digest });
        await notifier.notify(trx, ORIGINS_TOPIC);
      });
      await layerGC.collect();
    },
  };
}

interface ImporterParts {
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
function createImporter(platform: Platform, { driver, dialler, vault, dataDir }: ImporterParts, layerGC: LayerGC) {
  const freeSpace = createFreeSpace(driver, platform.settings);

  async function store(
    caller: Caller,
    offer: Offer,
    { secret, ...names }: Pick<ImageRow, 'name' | 'reference' | 'source'> & { secret?: string },
    { id = newId('image'), ...options }: PullOptions,
  ): Promise<ImageRow> {
    try {
      using held = await layerGC.hold([...offer.layers.map((layer) => layer.id), ...patchIdsOf(offer)]);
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
        config: JSON.stringify(offer.config),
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
      const access = await accessFor(platform, vault, caller, destinationOf(registryUrl(reference)), request);
      const names = {
        name: request.reference,
        reference: reference.canonical,
        secret: access.credential?.secret?.name,
      };
      try {
        return await traced('image.pull', { attributes: { 'server.address': reference.registry } }, async () => {
          const offer = await readRegistry(dialler, access, reference, options.signal);
          return store(caller, offer, { ...names, source: 'registry' }, options);
        });
      } catch (error) {
        // Here a damaged image is the registry's fault, and not the request's.
        if (!(error instanceof SandpenError) || error.code !== 'invalid_request') throw error;
        throw new SandpenError('upstream_failed', error.message, 'Try again, or have the image built and pushed anew.');
      }
    },

    /** Reads what is no image, such as a devcontainer's feature, under the rules of a pull. */
    async openArtifact(caller: Caller, name: string, signal: AbortSignal): Promise<Artifact> {
      const reference = requireReference(name);
      const access = await accessFor(platform, vault, caller, destinationOf(registryUrl(reference)));
      return readArtifact(dialler, access, reference, signal);
    },

    /** Completes the row of an image that 0.1.0 pulled. It asks by digest, since the tag may have moved. */
    async fetchConfig(caller: Caller, { id, reference: name, digest }: ImageRow, signal: AbortSignal) {
      const reference = { ...requireReference(name), version: digest };
      const access = await accessFor(platform, vault, caller, destinationOf(registryUrl(reference)));
      const { config } = await readRegistry(dialler, access, reference, signal).catch((cause) => {
        signal.throwIfAborted();
        const message = `An earlier release kept no config for ${name}, and it could not be fetched. ${messageOf(cause)}`;
        throw new SandpenError('upstream_failed', message, `Pull it again: sandpen image pull ${name}`, { cause });
      });
      const image = platform.db.updateTable('images').where('id', '=', id);
      await image.set({ config: JSON.stringify(config) }).execute();
      return config;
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
