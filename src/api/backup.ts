/** The first part of a backup. */
export interface Manifest {
  version: string;
  created_at: string;
  /** Root and an ordinary user map ids and mark overlays differently, so one cannot use the other's disks. */
  run_by: 'root' | 'user';
  /** How its layers, disks and workspaces are packed. Absent in 0.1.0, which used tar. */
  trees?: 'packed';
}

/** The last part of a backup. Without it, the backup is not whole. */
export interface Summary extends Pick<Manifest, 'version' | 'created_at'> {
  boxes: number;
  /** What could not be copied whole: boxes by id, workspaces by path, and stored objects and skills by key. */
  left_out: { id: string; error: string }[];
}

/** What a restore did. */
export interface Restored extends Summary {
  /** Workspaces that exist, and so were left as they are. */
  kept: string[];
  /** Workspaces that could not go back where they were. */
  moved: { from: string; to: string }[];
}

export const MANIFEST = 'manifest';
export const SUMMARY = 'summary';
