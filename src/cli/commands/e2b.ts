import { join } from 'node:path';
import { ignore } from '../../api/errors.js';
import { findHome } from '../../api/home.js';
import { shellQuote } from '../../api/shell-words.js';
import type { Register } from '../context.js';
import { resolvesLocalNames, variablesTrusting } from '../gate-trust.js';
import { note } from '../print.js';

export const e2b: Register = (parent, context) => {
  parent
    .command('e2b')
    .description('run programs that were written for the e2b package')
    .command('env')
    .description('print the variables that point that package at this server: eval "$(sandpen e2b env)"')
    .action(async () => {
      // This starts the embedded server, and finds a bad key here and not in somebody's program.
      await context.client.auth.introspect();
      const { url, key = '', certificate } = await context.connection.locate(false);
      // A server of 0.1.0 lacks the route.
      const gateCa = (await context.client.server.gateCertificate().catch(ignore('not_found')))?.certificate;
      const variables = {
        E2B_API_URL: url,
        E2B_SANDBOX_URL: url,
        E2B_API_KEY: key.replace(/^sp_/, 'e2b_'),
        // Set every URL: the e2b package falls back to E2B's own hosts for any that is missing.
        E2B_VOLUME_API_URL: url,
        E2B_DOMAIN: new URL(url).host,
        ...(gateCa && variablesTrusting(gateCa, join(findHome(process.env).config, 'trust'), process.env)),
      };
      const exports = Object.entries(variables).map(([name, value]) => `export ${name}=${shellQuote(value)}`);
      // With it, the package would skip the API. Some programs take any value for on, even `false`.
      context.print(variables, () => [...exports, 'unset E2B_DEBUG'].join('\n'));
      if (gateCa && process.stderr.isTTY && !resolvesLocalNames())
        note('For Node and Python to find the names that getHost() gives: sudo apt install libnss-myhostname');
      if (certificate) note("If no public authority signed the server's certificate, name it in NODE_EXTRA_CA_CERTS.");
      if (new URL(url).pathname !== '/') note("Signed URLs will not work: the package leaves out the URL's path.");
    });
};
