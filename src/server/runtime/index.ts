export { openLocalUnpacker } from './local/archive.js';
export { createLocalDriver } from './local/driver.js';
export { findProgram } from './local/oci-runtime.js';
export { type Fault, findFaults } from './local/requirements.js';
