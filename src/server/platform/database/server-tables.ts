type Json = string;

/** Work on the row is under way, or owed. Both are null when none is. */
export interface LeaseColumns {
  lease_owner: string | null;
  lease_until: number | null;
}

/** What servers that share a database need to know of each other. */
export interface ServerTables {
  servers: { id: string; version: string; setup: Json; alive_until: number };
  locks: LeaseColumns & { id: string };
  layer_holds: LeaseColumns & { id: string; purpose: 'use' | 'removal'; layers: Json };
  /** MCP calls that their clients have given up. */
  cancelled_calls: { id: string; created_at: number };
  /** The `--repo` clones that have not finished, by the box's id. */
  clones: LeaseColumns & { id: string; caller: Json; repo: string };
  /** The bundles whose files are in the shared blob store. */
  bundles: { hash: string; version: string; released_at: number };
}
