export { openLocalUnpacker } from './local/archive.js';
export { createLocalDriver } from './local/driver.js';
export { type Fault, findFaults, findProgram } from './local/requirements.js';
