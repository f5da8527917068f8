/** @module-tag slow */
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { useBrowser } from './support/browser.js';
import { CHECKOUT, useServer } from './support/server.js';

const newPage = useBrowser();

/** A package, and all that it needs of those that are installed here. */
function installedFor(name: string): string[] {
  const manifest = join(CHECKOUT, 'node_modules', name, 'package.json');
  if (!existsSync(manifest)) return [];
  const { dependencies, optionalDependencies } = JSON.parse(readFileSync(manifest, 'utf8'));
  return [name, ...Object.keys({ ...dependencies, ...optionalDependencies }).flatMap(installedFor)];
}

const untilServing = (port: number) => `until curl -so /dev/null localhost:${port}; do sleep 0.05; done`;

describe.each([
  ['localhost', 'each box is a site of its own'],
  ['gate.localhost', 'all boxes are one site'],
])('under %s, where %s', (domain) => {
  const server = useServer(['--gate-domain', domain]);

  test('a Vite dev server opens through the gate, and an edit hot-reloads', async () => {
    const box = await server.box();
    for (const name of new Set(installedFor('vite'))) {
      await box.files.upload(join(CHECKOUT, 'node_modules', name), `node_modules/${name}`);
    }
    const main = (text: string) => `document.querySelector('h1').textContent = '${text}'; import.meta.hot.accept();`;
    await box.files.write(
      'index.html',
      '<link rel="icon" href="data:,"><h1></h1><script type="module" src="/main.js"></script>',
    );
    await box.files.write('main.js', main('before'));
    expect(
      await box.exec(`node node_modules/vite/bin/vite.js >&2 & ${untilServing(5173)}`, { timeout: 15 }),
    ).toMatchObject({ exit_code: 0 });

    const [page, said] = [await newPage(), [] as string[]];
    page.on('console', (message) => said.push(message.text()));
    const { url, link } = await box.ports.url(5173);
    await page.goto(link);
    await expect.poll(() => said).toContain('[vite] connected.');
    expect([
      page.url(),
      await page.textContent('h1'),
      await page.evaluate('window.kept = document.cookie + "yes"'),
    ]).toEqual([`${url}/`, 'before', 'yes']);

    await box.files.write('main.js', main('after'));
    await expect.poll(() => page.textContent('h1')).toBe('after');
    expect(await page.evaluate('window.kept')).toBe('yes');
  });

  test("a page from one box can neither reach another box's port nor call the API", async () => {
    // The victim would let anybody in, so only the gate stands in the way.
    const app = `http.createServer((request, response) => {
      fs.appendFileSync('asked', request.url + ' ' + (request.headers.cookie ?? '') + '\\n');
      response.setHeader('access-control-allow-origin', request.headers.origin ?? '*').setHeader('access-control-allow-credentials', 'true');
      response.setHeader('set-cookie', 'tossed=' + process.argv[1] + '; Domain=${domain}').setHeader('content-type', 'text/html');
      response.end('<link rel="icon" href="data:,">private');
    }).on('upgrade', (request, socket) => socket.end(fs.appendFileSync('asked', 'socket\\n'))).listen(3000)`;
    const [victim, attacker, page] = [await server.box(), await server.box(), await newPage()];
    for (const box of [victim, attacker]) {
      await box.exec(['sh', '-c', `node -e "$0" ${box.id} & ${untilServing(3000)}; rm asked`, app]);
      await page.goto((await box.ports.url(3000)).link);
      expect(await page.textContent('body')).toBe('private');
    }

    const { url } = await victim.ports.url(3000);
    const outcomes = await page.evaluate(`(async () => {
      const read = (...request) => fetch(...request).then((reply) => reply.text(), () => 'blocked');
      const embed = (tag) => new Promise((done) => document.body.append(Object.assign(document.createElement(tag), { src: '${url}/' + tag, onload: done, onerror: done })));
      await Promise.all(['script', 'img', 'iframe'].map(embed));
      await new Promise((onclose) => Object.assign(new WebSocket('${url.replace('http', 'ws')}'), { onclose }));
      await read('${url}/post', { method: 'POST', mode: 'no-cors', credentials: 'include' });
      await read('${server.url}/v1/boxes', { method: 'POST', mode: 'no-cors', credentials: 'include' });
      return [await read('${url}/read', { credentials: 'include' }), await read('${server.url}/v1/boxes'), await read('/v1/boxes')];
    })()`);
    expect(outcomes).toEqual(['blocked', 'blocked', '<link rel="icon" href="data:,">private']);
    expect((await server.client.boxes.list()).items).toHaveLength(2);

    await page.goto(`${url}/again`);
    expect(await victim.files.readText('asked')).toBe(`/ \n/again tossed=${victim.id}\n`);
  });
});
