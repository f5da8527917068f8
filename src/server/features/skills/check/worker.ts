import { messageOf } from '../../../../api/errors.js';
import { type Check, findFault } from './fault.js';

// The entry of the process that runs one check. It stays until the server ends it or goes away.

export type Reply = { fault: string | undefined } | { error: string };

process.on('message', async (check: Check) => {
  const reply: Reply = await findFault(check).then(
    (fault) => ({ fault }),
    (error) => ({ error: messageOf(error) }),
  );
  process.send?.(reply);
});
