// The licences of the packages that the build bundles, and a list of those packages for audit tools.
import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import manifest from '../package.json' with { type: 'json' };

const PACKAGE_FOLDER = /^.*node_modules\/(@[^/]+\/)?[^/]+/;
const LICENCE_FILE = /^(licen[cs]e|copying|notice|third.?party)/i;
/** The MCP SDK ships other packages inside its own files, and marks each with a comment. */
const MCP_SDK = 'node_modules/@modelcontextprotocol/';
const INLINED = /#region \S*\/\.pnpm\/(@?[^@]+)@([^_/]+)/g;

interface Package {
  name: string;
  version: string;
  /** An SPDX expression. */
  license: string;
  text: string;
}

async function readPackage(folder: string): Promise<Package> {
  const { name, version, license, author } = JSON.parse(await readFile(join(folder, 'package.json'), 'utf8'));
  if (typeof license !== 'string') throw new Error(`${name} declares no licence, so it cannot be bundled.`);
  const files = (await readdir(folder)).filter((file) => LICENCE_FILE.test(file)).sort();
  const texts = await Promise.all(files.map((file) => readFile(join(folder, file), 'utf8')));
  const credit = `By ${author?.name ?? author ?? 'its authors'}. The package has no licence file: see https://spdx.org/licenses/${license}`;
  return { name, version, license, text: texts.join('\n').trim() || credit };
}

/** The licence is read from the installed package of the same name, which is all that content-type is installed for. */
async function inlinedIn(path: string): Promise<Package[]> {
  const marks = [...(await readFile(path, 'utf8')).matchAll(INLINED)];
  const versions = new Map(marks.map(([, name = '', version = '']) => [name.replace('+', '/'), version]));
  return Promise.all(
    [...versions].map(async ([name, version]) => ({ ...(await readPackage(join('node_modules', name))), version })),
  );
}

/** Every box gets a copy of Bun. Its binary's package has no licence file, so this is its makers' page of notices. */
export async function bunNotice(): Promise<Package> {
  const page = await readFile('node_modules/bun-types/docs/project/license.mdx', 'utf8');
  const version = manifest.optionalDependencies['@oven/bun-linux-x64'];
  const source = `Its source, with the text of each licence: https://github.com/oven-sh/bun/tree/bun-v${version}`;
  const text = `${source}\n\n${page
    .replace(/^---.*?---/s, '')
    .replace(/ {2,}/g, ' ')
    .trim()}`;
  return { name: 'bun', version, license: 'MIT AND LGPL-2.0-or-later', text };
}

function purlOf({ name, version }: Pick<Package, 'name' | 'version'>): string {
  return `pkg:npm/${name.replace('@', '%40')}@${version}`;
}

function componentOf({ name, version, license }: Omit<Package, 'text'>, type: string) {
  const purl = purlOf({ name, version });
  return { type, 'bom-ref': purl, name, version, purl, licenses: [{ expression: license }] };
}

/** Takes the paths of the bundled files, and returns the contents of the two notices by their file names. */
export async function noticesFor(inputs: string[], others: Package[] = []): Promise<Record<string, string>> {
  const folders = new Set(inputs.flatMap((path) => PACKAGE_FOLDER.exec(path)?.[0] ?? []));
  const found = await Promise.all([...folders].map(readPackage));
  const inlined = await Promise.all(inputs.filter((path) => path.startsWith(MCP_SDK)).map(inlinedIn));
  const byPurl = new Map([...found, ...inlined.flat(), ...others].map((each) => [purlOf(each), each]));
  const packages = [...byPurl].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, each]) => each);
  const rule = '='.repeat(80);
  const sections = packages.map(
    ({ name, version, license, text }) => `${rule}\n${name} ${version} (${license})\n${rule}\n\n${text}\n`,
  );
  const components = packages.map((each) => componentOf(each, 'library'));
  const bom = {
    bomFormat: 'CycloneDX',
    specVersion: '1.5',
    version: 1,
    metadata: { component: componentOf(manifest, 'application') },
    components,
  };
  return {
    'third-party-licenses.txt': ['Sandpen includes code or fonts from these packages.\n', ...sections].join('\n'),
    'sbom.cdx.json': `${JSON.stringify(bom, null, 2)}\n`,
  };
}
