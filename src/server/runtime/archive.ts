import type { Manifest } from '../../api/backup.js';

type Bytes = AsyncIterable<Uint8Array>;

export interface PackedTree {
  /** `tar` is what 0.1.0 wrote. */
  format: NonNullable<Manifest['trees']> | 'tar';
  bytes: Bytes;
}

/** Reads trees that boxes wrote, of any depth and with all that they bear: owners, modes, links and overlay's marks. */
export interface Archive {
  runBy: Manifest['run_by'];
  packLayer(id: string, read: (tree: Bytes) => Promise<void>): Promise<void>;
  /**
   * Boxes may be writing to it meanwhile. No folder above it may be a link. If some entries could not be read, the
   * tree holds the others, and the result says which.
   */
  packPath(path: string, read: (tree: Bytes) => Promise<void>): Promise<string | undefined>;
}

/** Lays such trees out for a data folder on which no server runs. */
export interface Unpacker {
  runBy: Manifest['run_by'];
  unpackLayer(id: string, tree: PackedTree): Promise<void>;
  /** Makes a stopped instance from a snapshot of its disk. */
  unpackDisk(instance: string, limit: number | null, tree: PackedTree): Promise<void>;
  /** The path must be new, and no folder above it may be a link. */
  unpackPath(path: string, tree: PackedTree): Promise<void>;
  /** Renames a tree so that it survives a power cut. If the name is taken, removes the tree and returns false. */
  publish(draft: string, path: string): Promise<boolean>;
  erase(paths: string[]): Promise<void>;
  /** Flushes the filesystems that hold these. */
  sync(paths: string[]): Promise<void>;
}
