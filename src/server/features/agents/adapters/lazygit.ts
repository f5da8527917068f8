import type { Program } from './program.js';

const CONFIG = { disableStartupPopups: true, notARepository: 'quit', update: { method: 'never' } };

export const lazygit: Program = {
  program: 'lazygit',
  install: 'apt-get install lazygit',
  start: ({ folder }) => ({
    args: ['--use-config-file', `${folder}/config.yml`],
    files: { 'config.yml': JSON.stringify(CONFIG) },
  }),
};
