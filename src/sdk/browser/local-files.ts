import { SandpenError } from '../../api/errors.js';

// Takes the place of all that the SDK loads lazily, which is what touches this machine's files and sockets.
throw new SandpenError('unsupported', 'A browser has no local paths or sockets.', 'Pass the bytes instead.');
