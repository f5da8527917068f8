import type { Register } from '../context.js';
import { note, shellQuote } from '../print.js';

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
      const variables = {
        E2B_API_URL: url,
        E2B_SANDBOX_URL: url,
        E2B_API_KEY: key.replace(/^sp_/, 'e2b_'),
        // Set every URL: the e2b package falls back to E2B's own hosts for any that is missing.
        E2B_VOLUME_API_URL: url,
        E2B_DOMAIN: new URL(url).host,
        E2B_DEBUG: 'false',
      };
      const exports = Object.entries(variables).map(([name, value]) => `export ${name}=${shellQuote(value)}`);
      context.print(variables, () => exports.join('\n'));
      if (certificate) note("If no public authority signed the server's certificate, name it in NODE_EXTRA_CA_CERTS.");
      if (new URL(url).pathname !== '/') note("Signed URLs will not work: the package leaves out the URL's path.");
    });
};
