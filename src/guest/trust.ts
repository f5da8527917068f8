import { existsSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { CA_BUNDLE_FILE, CA_FILE } from '../protocol/paths.js';

const IMAGE_BUNDLES = ['/etc/ssl/certs/ca-certificates.crt', '/etc/pki/tls/certs/ca-bundle.crt', '/etc/ssl/cert.pem'];

function put(path: string, text: string): void {
  writeFileSync(`${path}.new`, text);
  renameSync(`${path}.new`, path);
}

/** Writes the files that the claim's variables point to. They are under /run, so no disk layer comes to trust them. */
export async function writeTrust(certificates: string): Promise<void> {
  if (existsSync(CA_FILE) && readFileSync(CA_FILE, 'utf8') === certificates) return;
  const own = IMAGE_BUNDLES.find(existsSync);
  const roots = own ? readFileSync(own, 'utf8') : (await import('node:tls')).rootCertificates.join('\n');
  put(CA_BUNDLE_FILE, `${roots}\n${certificates}`);
  put(CA_FILE, certificates);
}
