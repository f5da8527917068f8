import { writeFileSync } from 'node:fs';
import { singleQuote } from '../api/shell-words.js';
import type { Claim } from '../protocol/guest.js';
import { IDENTITY_FILE, VARIABLES_FILE } from '../protocol/paths.js';

/** Who this box is. It is held in memory and under /run, so none of it can land on a disk layer. */
export class Identity {
  readonly #imageVariables: Record<string, string>;
  #secret: string;
  #claim: Claim | undefined;

  constructor(bootSecret: string, imageVariables: Record<string, string>) {
    this.#imageVariables = imageVariables;
    this.#secret = bootSecret;
  }

  get claimed(): boolean {
    return this.#claim !== undefined;
  }

  get variables(): Record<string, string> {
    return this.#claim?.env ?? {};
  }

  /** A constant-time comparison. Loading node:crypto for that would cost each box memory. */
  accepts(secret: string): boolean {
    let difference = secret.length ^ this.#secret.length;
    for (let at = 0; at < this.#secret.length; at++) difference |= secret.charCodeAt(at) ^ this.#secret.charCodeAt(at);
    return difference === 0;
  }

  apply(claim: Claim): void {
    writeFileSync(IDENTITY_FILE, `${JSON.stringify(claim.identity, null, 2)}\n`);
    const env = { ...this.#imageVariables, ...claim.env };
    writeFileSync(VARIABLES_FILE, exportsOf(env));
    this.#claim = { ...claim, env };
    this.#secret = claim.host_secret;
  }
}

/** For login shells. A variable that is set may be the command's own, so it stays. PATH does not: profiles reset it. */
function exportsOf(env: Record<string, string>): string {
  const lines = Object.entries(env)
    .filter(([name]) => /^\w+$/.test(name))
    .map(([name, value]) => {
      const assign = `export ${name}=${singleQuote(value)}`;
      return name === 'PATH' ? assign : `[ -n "\${${name}+set}" ] || ${assign}`;
    });
  return `${lines.join('\n')}\n`;
}
