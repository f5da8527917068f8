export interface E2bTables {
  /** What the E2B frontend knows of a box that it made, beyond what any box has. `options` is JSON. */
  e2b_sandboxes: { box_id: string; template: string; options: string };
  /** The keys that were given a box's tokens. The tokens themselves are derived, and never stored. */
  e2b_tokens: { box_id: string; key_id: string };
}
