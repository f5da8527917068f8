import { parse as parseToml } from 'smol-toml';
import { z } from 'zod';
import { messageOf } from '../../../../api/errors.js';
import { type Files, textToParse } from './files.js';

export interface InstallStep {
  /** The command runs in this file's folder. */
  file: string;
  tool: 'pip' | 'npm';
  command: string[];
}

const FOLDERS = ['', 'scripts/'];
const PIP = ['python3', '-m', 'pip', 'install', '--user', '--no-input', '--no-cache-dir', '--no-warn-script-location'];
const NPM = ['--omit=dev', '--no-audit', '--no-fund'];

const PyProject = z.object({
  project: z
    .object({ dependencies: z.array(z.string()).optional(), dynamic: z.array(z.string()).optional() })
    .optional(),
  tool: z.object({ poetry: z.object({ dependencies: z.unknown().optional() }).optional() }).optional(),
});
const Names = z.record(z.string(), z.unknown()).optional();
const Package = z.object({ dependencies: Names, optionalDependencies: Names });

/** For each file, the command that it calls for, if any. `has` tells of the files beside it. */
const READERS: Record<string, (text: string, has: (name: string) => boolean) => string[] | undefined> = {
  'requirements.txt': (text) =>
    text.split(/[\r\n]/).some((line) => /^\s*[^#\s]/.test(line)) ? [...PIP, '-r', 'requirements.txt'] : undefined,
  'pyproject.toml'(text) {
    const { project, tool } = PyProject.parse(parseToml(text));
    // Most skills are no package that could be built, so only what they need is installed.
    if (project?.dependencies?.length) return [...PIP, '--', ...project.dependencies];
    return project?.dynamic?.includes('dependencies') || tool?.poetry?.dependencies ? [...PIP, '.'] : undefined;
  },
  'package.json'(text, has) {
    const { dependencies, optionalDependencies } = Package.parse(JSON.parse(text));
    if (Object.keys({ ...dependencies, ...optionalDependencies }).length === 0) return undefined;
    return ['npm', has('package-lock.json') ? 'ci' : 'install', ...NPM];
  },
};

export function planInstall(files: Files, warnings: string[]): InstallStep[] {
  const steps: InstallStep[] = [];
  for (const folder of FOLDERS) {
    for (const [name, read] of Object.entries(READERS)) {
      const file = `${folder}${name}`;
      const content = files.get(file)?.content;
      try {
        const command = content && read(textToParse(content), (other) => files.has(`${folder}${other}`));
        if (command) steps.push({ file, tool: command[0] === 'npm' ? 'npm' : 'pip', command });
      } catch (error) {
        const why = error instanceof z.ZodError ? z.prettifyError(error) : messageOf(error);
        warnings.push(`${file} cannot be read, so nothing is installed from it: ${why.split('\n')[0]}`);
      }
    }
  }
  return steps;
}
