import { mkdirSync, mkdtempSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

export function writeTree(folder: string, files: Record<string, string | Uint8Array>) {
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), content);
  }
  return folder;
}

export const skillText = (name: string, more = '') =>
  `---\nname: ${name}\ndescription: For a test.\n${more}---\nDo it.\n`;

/** Shorthands for the skills of one server. */
export function skillsOn(server) {
  const folder = (name: string, files = {}) =>
    writeTree(join(mkdtempSync(join(server.folder, 'source-')), name), { 'SKILL.md': skillText(name), ...files });
  const put = async (text = 'input', name = 'input.txt') => (await server.client.storage.put(name, text)).key;
  return {
    folder,
    put,
    add: (name: string, options = {}, files = {}) => server.client.skills.import(folder(name, files), options),
    /** The run, with its output as text. */
    async run(skill: string, options: { input_key?: string; params?: object; timeout?: number } = {}) {
      const run = await server.client.sandbox.run({ skill, ...options, input_key: options.input_key ?? (await put()) });
      return { ...run, text: run.output_key && (await server.client.storage.readText(run.output_key)) };
    },
  };
}
