import { createHash } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import type { BoxRow, Database } from '../../platform/database/schema.js';
import { layersOf, newestOf, type Template, templateOf, versionOf } from '../../resources/environments/index.js';
import { parseReference } from '../../resources/images/reference.js';
import { findImage, HOST_IMAGE, layerIdsOf } from '../../resources/images/rows.js';
import type { Limits, Shape } from '../../runtime/driver.js';
import type { BoxContext } from './context.js';
import { inputsOf, isPrestartable, type Prestartable } from './prestart.js';
import { settingsOf } from './rows.js';
import { defaultLimits } from './settings.js';
import { canAttachVolumes } from './volumes.js';

/** What the creates that one pool serves ask for. It goes by name, so the pool follows a new version or a moved tag. */
export interface PoolSpec extends Limits {
  /** Null for the default pool, which all orgs share. */
  org_id: string | null;
  environment: string | null;
  /** Null for the environment's newest. */
  version: number | null;
  /** Null for an environment. */
  image: string | null;
  disk: number | null;
  /** Its boxes ask for `as_image` themselves. */
  as_image?: true;
  /** Its boxes give the environment's service other inputs, so that it cannot be started ahead. */
  own_service?: true;
}

/** What a spec means at one moment. */
export interface Recipe {
  spec: PoolSpec;
  shape: Shape;
  /** A hash of the shape and its org. Only a box with the same may have the instance. */
  shapeKey: string;
  limitsKey: string;
  /** The environment, if its service is started ahead. */
  service?: Prestartable;
}

type Context = Pick<BoxContext, 'driver' | 'settings' | 'bundles'>;

export const idOf = ({ org_id, environment, version, image, disk, memory, cpus, ...kind }: PoolSpec): string =>
  JSON.stringify([org_id, environment, version, image, disk, memory, cpus, kind.as_image, kind.own_service]);

export const layersIn = ({ imageLayers, snapshots }: Shape): string[] => [...(imageLayers ?? []), ...snapshots];

function recipeOf(
  spec: PoolSpec,
  disk: Omit<Shape, 'bundle' | 'disk'>,
  bundle: string,
  service?: Prestartable,
): Recipe {
  const { image, imageLayers, snapshots } = disk;
  const asImage = (disk.asImage || spec.as_image) && { asImage: true };
  const containers = disk.containers && { containers: true };
  const shape = { image, imageLayers, snapshots, bundle, disk: spec.disk, ...asImage, ...containers };
  const limitsKey = `${spec.memory} ${spec.cpus}`;
  // A service may size itself by the limits that it starts with, so its instance serves no box with others.
  const started = service ? [inputsOf(service), limitsKey] : [];
  const shapeKey = createHash('sha256')
    .update(JSON.stringify([spec.org_id, spec.environment, shape, ...started]))
    .digest('hex');
  return { spec, shape, shapeKey, limitsKey, service };
}

function recipeOfEnvironment(spec: PoolSpec, template: Template, bundle: string): Recipe {
  const startsAhead = isPrestartable(template) && !spec.own_service && !spec.as_image;
  return recipeOf(spec, template, bundle, startsAhead ? template : undefined);
}

function defaultImageOf({ driver }: Context): string {
  return driver.capabilities.pullsImages?.defaultImage ?? HOST_IMAGE;
}

/** A driver that pulls images keeps no layers of them. */
function bareImage({ driver }: Context, image: string) {
  return { image, imageLayers: driver.capabilities.pullsImages ? [] : null, snapshots: [] };
}

/** Each create asks for it, and it changes only with the bundle. */
const defaultRecipes = new WeakMap<Context, Recipe>();

export function defaultRecipe(context: Context): Recipe {
  const known = defaultRecipes.get(context);
  if (known?.shape.bundle === context.bundles.current) return known;
  const image = defaultImageOf(context);
  const limits = defaultLimits(context.driver, context.settings);
  const spec = { org_id: null, environment: null, version: null, image, disk: null, ...limits };
  const recipe = recipeOf(spec, bareImage(context, image), context.bundles.current);
  defaultRecipes.set(context, recipe);
  return recipe;
}

/** Whether an org's creates ask for just what the default pool holds. */
export function isUsual(context: Context, spec: PoolSpec): boolean {
  return idOf({ ...spec, org_id: null }) === idOf(defaultRecipe(context).spec);
}

/** Whether an instance of the default pool would do, but for its limits. */
export function hasDefaultShape(context: Context, { spec, shape }: Recipe): boolean {
  return spec.environment === null && isDeepStrictEqual(shape, defaultRecipe(context).shape);
}

/** A driver that pulls images asks the registry for `latest` at each start. A pool would hide that the tag has moved. */
function isPulledEachTime(context: Context, image: string): boolean {
  const isPulled = context.driver.capabilities.pullsImages && image !== defaultImageOf(context);
  return Boolean(isPulled) && parseReference(image)?.version === 'latest';
}

/** What a new box needs of a pool. Nothing for one that no other create would repeat: a fork, or one with folders. */
export async function recipeForBox(context: Context, db: Database, box: BoxRow): Promise<Recipe | undefined> {
  const stored = settingsOf(box);
  const { environment, image, snapshots, disk, memory, cpus } = stored;
  const { org_id } = box;
  if (stored.folders || stored.step || !canAttachVolumes(context.driver, stored)) return undefined;
  if (stored.networks && context.driver.capabilities.networksStartCold) return undefined;
  if (!environment) {
    if (snapshots.length > 0 || stored.containers || isPulledEachTime(context, image)) return undefined;
    const spec = {
      org_id,
      environment: null,
      version: null,
      image,
      disk,
      memory,
      cpus,
      as_image: stored.asImage || undefined,
    };
    return recipeOf(spec, stored, context.bundles.current);
  }
  const newest = await newestOf(db, org_id, environment.name);
  const version = newest?.version === environment.version ? null : environment.version;
  const row = version === null ? newest : await versionOf(db, org_id, environment.name, version);
  // A fork keeps the environment of its source, and has one more snapshot.
  const template = row && templateOf(row);
  if (!row || !template || !isDeepStrictEqual(layersOf(template), layersOf(stored))) return undefined;
  if (stored.containers !== template.containers) return undefined;
  const spec = {
    ...{ org_id, environment: environment.name, version, image: null, disk, memory, cpus },
    as_image: (stored.asImage && !template.asImage) || undefined,
    own_service:
      (isPrestartable(template) && (!!stored.volumes || inputsOf(template) !== inputsOf(stored))) || undefined,
  };
  return recipeOfEnvironment(spec, template, row.bundle ?? context.bundles.current);
}

/** What a pool should start now. Nothing once its image or environment is gone. */
export async function recipeForSpec(context: Context, db: Database, spec: PoolSpec): Promise<Recipe | undefined> {
  const { org_id, environment, version, image } = spec;
  const { current } = context.bundles;
  if (org_id === null) return defaultRecipe(context);
  if (environment !== null) {
    const newest = await newestOf(db, org_id, environment);
    // Newer versions were deleted, so its creates now count towards the pool of the newest.
    if (newest?.version === version) return undefined;
    const row = version === null ? newest : await versionOf(db, org_id, environment, version);
    return row && recipeOfEnvironment(spec, templateOf(row), row.bundle ?? current);
  }
  if (image === null) return undefined;
  if (image === HOST_IMAGE || context.driver.capabilities.pullsImages)
    return recipeOf(spec, bareImage(context, image), current);
  const row = await findImage(db, org_id, image);
  return row?.name === image
    ? recipeOf(spec, { image, imageLayers: layerIdsOf(row), snapshots: [] }, current)
    : undefined;
}
