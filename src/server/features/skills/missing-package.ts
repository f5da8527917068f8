import { shellQuote } from '../../../api/shell-words.js';
import type { Definition } from '../../../api/skills.js';
import { packageOfModule } from '../code/python-packages.js';

/** The last of the output is enough, and bounds the patterns' work. */
const READ_CHARACTERS = 8192;
const PYTHON_ERROR = /No module named '?(\w+)(?=['\s]|$)/;
/** It matches neither a path nor one of Node's own modules. */
const NODE_ERROR = /Cannot find (?:module|package) '((?:@\w[\w.-]*\/)?\w[\w.-]*)['/]/;
/** Many scripts catch the error, and print their own advice. A word that follows the package would be prose. */
const ADVICE =
  /\b(pip|npm)3? (?:install|i) (?:(?:-[Uqg]|--[\w-]+) )*((?:@\w[\w.-]*\/)?\w(?:[\w.-]*\w)?)(?=[.'`")]?\s*$)/m;

function findPackage(said: string): { tool: 'pip' | 'npm'; name: string } | undefined {
  const [, tool, advised] = ADVICE.exec(said) ?? [];
  if (advised) return { tool: tool === 'pip' ? 'pip' : 'npm', name: advised };
  const [, module] = PYTHON_ERROR.exec(said) ?? [];
  if (module) return { tool: 'pip', name: packageOfModule(module) };
  const [, name] = NODE_ERROR.exec(said) ?? [];
  return name ? { tool: 'npm', name } : undefined;
}

/** A hint for a run that failed for want of a package. It repeats the earlier ones, since an import keeps no flag. */
export function missingPackage(said: string, { pip = [], npm = [] }: Pick<Definition, 'pip' | 'npm'>): string {
  const missing = findPackage(said.slice(-READ_CHARACTERS));
  const named = { pip: [...pip], npm: [...npm] };
  if (!missing || named[missing.tool].includes(missing.name)) return '';
  named[missing.tool].push(missing.name);
  const flags = Object.entries(named).flatMap(([tool, all]) => all.map((each) => `--${tool} ${shellQuote(each)}`));
  return `\nIt seems to lack a package. Check that ${missing.name} is the right one, and import it again with ${flags.join(' ')}`;
}
