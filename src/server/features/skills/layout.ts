import { DEFAULT_USER, WORKSPACE } from '../../../protocol/paths.js';

// Where things are in a skill's box.

/** Holds the skill and its dependencies, so one tar of it is a whole installation. */
export const SKILLS_DIR = `${DEFAULT_USER.home}/skills`;
export const PYTHON_BASE = `${SKILLS_DIR}/.python`;
export const INPUT_DIR = `${WORKSPACE}/input`;
/** Also the working directory. */
export const OUTPUT_DIR = `${WORKSPACE}/output`;
export const STDOUT_FILE = `${WORKSPACE}/stdout`;

export function skillDirOf(slug: string): string {
  return `${SKILLS_DIR}/${slug}`;
}
