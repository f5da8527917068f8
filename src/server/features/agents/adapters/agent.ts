import type { Program } from './program.js';

interface Launch {
  /** The arguments after the program. */
  args: string[];
  env: Record<string, string>;
  /** By path under the home folder. They answer the questions of a first start. */
  files?: Record<string, string>;
}

/** All that Sandpen knows of one coding agent. */
export interface Agent extends Program {
  /** It needs one of these from the vault. The first is the usual one. */
  credentials: [Credential, ...Credential[]];
  /** Does one task without asking anything, prints its answer on stdout, and exits 0 only if it got one. */
  headless(task: string, variables: Record<string, string>): Launch;
}

interface Credential {
  name: string;
  host: string;
}
