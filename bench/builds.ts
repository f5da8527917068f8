import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { busyboxArchive, writeFiles } from '../test/builds/support.js';
import { compare } from './measure.js';
import { run, timeToExit } from './programs.js';
import { type Row, timesAsFast } from './rows.js';
import { CLI, startServer } from './server.js';

const ROUNDS = 5;

/** Ten steps that change files. Each does little itself, so the time is the builder's. */
const DOCKERFILE = `FROM localhost/box
RUN echo dev:x:1000:1000::/home/dev:/bin/sh >>/etc/passwd
WORKDIR /app
COPY package.json ./
RUN mkdir modules && for n in $(seq 100); do echo $n >modules/$n; done
COPY src src
RUN cat src/* >bundle
RUN gzip -k bundle
COPY --chmod=755 start.sh /usr/local/bin/
RUN chown -R dev bundle src
RUN rm -r modules/1*
`;

const FILES = {
  Dockerfile: DOCKERFILE,
  'package.json': '{}',
  'start.sh': '#!/bin/sh\n',
  ...Object.fromEntries(Array.from({ length: 100 }, (_, index) => [`src/${index}.js`, `// ${index}\n`.repeat(500)])),
};

/** Both sides are a command, timed to its exit, on the same BusyBox image and folder. */
export async function* benchBuilds(folder: string): AsyncGenerator<Row> {
  await using server = await startServer(join(folder, 'home'));
  const [context, base] = [join(folder, 'context'), join(folder, 'base.tar')];
  writeFiles(context, FILES);
  await writeFile(base, await busyboxArchive());
  await server.client.images.import(base, { name: 'localhost/box' });

  const buildah = ['buildah', `--root=${folder}/store`, `--runroot=${folder}/run`, '--storage-driver=overlay'];
  const apart = { through: ['unshare', '--mount', '--net'] };
  const prepare = `${buildah.join(' ')} commit --quiet --squash "$(${buildah.join(' ')} from oci-archive:${base})" localhost/box`;
  await timeToExit(['sh', '-ec', prepare], '', apart);
  // A chroot is buildah's quickest way to run a step.
  const bud = [...buildah, 'bud', '--layers', '--pull-never', '--isolation=chroot', '--tag=bench'];

  async function both(work: string, flags: string[]): Promise<Row> {
    const settled = (argv: string[], launch: object) => async () => {
      await server.settle();
      await run(['sync', '--file-system', folder]);
      return timeToExit([...argv, ...flags, context], 'bench', launch);
    };
    const ours = settled([...CLI, 'build', '--name=bench'], { env: server.env });
    return timesAsFast(work, 'buildah', await compare(ROUNDS, ours, settled(bud, apart)));
  }
  yield await both('A build of ten steps', ['--no-cache']);
  yield await both('The same build again, unchanged', []);
}
