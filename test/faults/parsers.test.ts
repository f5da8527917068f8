import fc from 'fast-check';
import { expect, test } from 'vitest';
import { SandpenError } from '../../src/api/errors.js';
import { endpoints } from '../../src/api/routes.js';
import { parseSetting, SETTING_NAMES } from '../../src/api/settings.js';
import { splitRemote } from '../../src/cli/commands/copy.js';
import { parseSetup } from '../../src/mcp/setup.js';
import { decodeText } from '../../src/protocol/text.js';
import { parseUrl } from '../../src/sdk/connection.js';
import { parseJson } from '../../src/server/frontends/http/body.js';
import { validate } from '../../src/server/frontends/http/validate.js';
import { parseBucket } from '../../src/server/platform/blobs/s3-bucket.js';
import { parseRepo } from '../../src/server/sandbox/boxes/repo.js';

// Parsers whose results are worth a model have property tests beside their source. This asks less, of all the rest.

const STARTS = ['', 'http://', 'https://', 's3://', 's3://b/', 'postgres://', 'https://example.com', '{"', '*.'];
const PIECES = [
  ...':/?#@%[]{}.,=&*-"\\ \t\n\0',
  '::1',
  '%ff',
  '%00',
  '..',
  '0',
  '99999',
  '1e9',
  'G',
  'h',
  'é',
  '\ud800',
];
const WORDS = ['example.com', 'endpoint=', 'xn--', '192.0.2.1', '__proto__', 'constructor', 'true'];
const text = fc
  .tuple(fc.constantFrom(...STARTS), fc.array(fc.constantFrom(...PIECES, ...WORDS), { maxLength: 7 }))
  .map(([start, rest]) => `${start}${rest.join('')}`);

function answersOrRefuses(parse: () => unknown) {
  try {
    parse();
  } catch (error) {
    if (!(error instanceof SandpenError)) throw error;
  }
}

const PARSERS: Record<string, (given: string) => unknown> = {
  'a repo': parseRepo,
  "a server's URL": parseUrl,
  'a body': parseJson,
  'a side of a copy': splitRemote,
  'a text file': (given) => decodeText(Buffer.from(given, 'latin1'), 'file'),
  'a bucket': (given) => parseBucket(parseSetting('storage-url', given, 'flag') as string, {}),
  'a setting': (given) => {
    for (const name of SETTING_NAMES) answersOrRefuses(() => parseSetting(name, given, 'flag'));
  },
};

test.each(Object.entries(PARSERS))('any text given as %s is read, or refused with a reason', (_, parse) => {
  fc.assert(
    fc.property(text, (given) => answersOrRefuses(() => parse(given))),
    { numRuns: 2000 },
  );
});

const { value } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 2, withCrossShrink: true },
    fc.oneof(text, text, fc.jsonValue({ maxDepth: 0 })),
    fc.array(tie('value'), { maxLength: 2 }),
    fc.dictionary(text, tie('value'), { maxKeys: 2 }),
  ),
}));

test('any value in any field of any route is taken, or refused with a reason', () => {
  const schemas = new Set(endpoints.flatMap(({ query, body }) => [query, body]));
  const fields = new Set([...schemas].flatMap((schema) => Object.values((schema as { shape?: object })?.shape ?? {})));
  expect(fields.size).toBeGreaterThan(100);
  fc.assert(
    fc.property(value, (given) => {
      for (const field of fields) answersOrRefuses(() => validate(field, given, 'body'));
      answersOrRefuses(() => parseSetup(given));
    }),
  );
});
