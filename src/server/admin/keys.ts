import { messageOf, SandpenError } from '../../api/errors.js';
import { newSecret } from '../platform/util/ids.js';
import { newOwnerKey, OWNER_KEY } from '../resources/auth/owner.js';
import { keyFolderOf, lacksKey, MASTER_KEY, rotateMasterKey, writeKey } from '../resources/vault/keyring.js';
import { CA_KEY, newAuthority } from '../sandbox/egress/authority.js';

const MAKERS = { [MASTER_KEY]: newSecret, [CA_KEY]: () => newAuthority(Date), [OWNER_KEY]: newOwnerKey };

/** Fills a folder for --keys-dir, and returns the names of the files that it added. It never replaces one. */
export async function generateKeys(path: string): Promise<string[]> {
  const folder = { path, given: false };
  const lacking = Object.entries(MAKERS).filter(([name]) => lacksKey(folder, name));
  try {
    for (const [name, make] of lacking) writeKey(folder, name, await make());
  } catch (cause) {
    const message = `The keys could not be written to ${path}: ${messageOf(cause)}`;
    throw new SandpenError('setup_failed', message, 'Name a folder that this user can write.', { cause });
  }
  return lacking.map(([name]) => name);
}

/** Replaces the master key in the given folder, or else in the data folder's. Returns the folder. */
export function rotateKey(given: string | undefined, dataDir: string): string {
  const folder = keyFolderOf(given, dataDir);
  if (lacksKey({ ...folder, given: false }, MASTER_KEY)) {
    const hint = "Set SANDPEN_HOME to the server's data folder, or name its --keys-dir.";
    throw new SandpenError('not_found', `${folder.path} holds no ${MASTER_KEY}.`, hint);
  }
  rotateMasterKey(folder);
  return folder.path;
}
