// Built apart from the server, so that the CLI can check a host without loading all of it.
export { type Fault, findFaults } from './runtime/index.js';
