// Loaded into a server in place of the world's name servers, so that no test sends a lookup off this machine.
const dns = require('node:dns/promises');
const { appendFileSync } = require('node:fs');
const { isIP } = require('node:net');

const { lookup } = dns;
dns.lookup = async (name, options) => {
  if (isIP(name) || name === 'localhost') return lookup(name, options);
  appendFileSync(process.env.TEST_LOOKUPS, `${name}\n`);
  if (name.endsWith('.test')) return [{ address: '127.0.0.1', family: 4 }];
  throw Object.assign(new Error(`getaddrinfo ENOTFOUND ${name}`), { code: 'ENOTFOUND' });
};
require('node:module').syncBuiltinESMExports();
