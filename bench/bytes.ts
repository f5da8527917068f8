import { randomBytes } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { quote } from 'shlex';
import { GiB } from '../src/api/limits.js';
import { compare, expectOutput, type Trial } from './measure.js';
import { run, timeToExit } from './programs.js';
import { type Row, timesAsFast, timesAsLong } from './rows.js';
import { CLI, type Server, startServer } from './server.js';

const SANDPEN = CLI.map(quote).join(' ');
const TREE = { folders: 100, filesInEach: 100, fileBytes: 2000 };

/** Runs lines of shell in a folder. A timed one starts with nothing left to write back from the one before. */
function shellIn(folder: string, server: Server) {
  const argv = (line: string) => ['bash', '-o', 'pipefail', '-ec', `cd ${quote(folder)}; ${line}`];
  const sh = (line: string) => run(argv(line), server.env);
  async function time(line: string, expected = ''): Promise<number> {
    await sh('sync --file-system .');
    await server.settle();
    return timeToExit(argv(line), expected, { env: server.env });
  }
  return { sh, time };
}

export async function* benchOutput(folder: string): AsyncGenerator<Row> {
  await using server = await startServer(join(folder, 'home'));
  const box = await server.client.boxes.create();
  const { time } = shellIn(folder, server);
  const counting = (prefix: string) => () => time(`${prefix} head -c ${GiB} /dev/zero | wc -c`, `${GiB}`);
  const samples = await compare(3, counting(`${SANDPEN} box exec ${box.id} --`), counting(''));
  yield timesAsFast('1 GB of output', 'A pipe', samples);
}

export async function* benchLargeFile(folder: string): AsyncGenerator<Row> {
  await using server = await startServer(join(folder, 'home'));
  const box = await server.client.boxes.create();
  const { sh, time } = shellIn(folder, server);
  await sh(`head -c ${GiB} /dev/urandom >source`);

  async function copyIn(): Promise<number> {
    await box.exec('rm -f file');
    const ms = await time(`${SANDPEN} box cp source ${box.id}:/workspace/file`);
    expectOutput(`${(await box.files.stat('file')).size}`, `${GiB}`);
    return ms;
  }
  const toHost = (line: string) => async () => {
    const ms = await time(line);
    await sh('cmp source copy; rm copy');
    return ms;
  };
  const [inward, outward, pipe] = await compare(
    3,
    copyIn,
    toHost(`${SANDPEN} box cp ${box.id}:/workspace/file copy`),
    toHost('cat source | cat >copy'),
  );
  yield timesAsFast('`box cp` of 1 GB, in', 'A pipe', [inward, pipe]);
  yield timesAsFast('`box cp` of 1 GB, out', 'A pipe', [outward, pipe]);
}

function writeTree(root: string): void {
  for (let folder = 0; folder < TREE.folders; folder++) {
    mkdirSync(join(root, `folder${folder}`), { recursive: true });
    for (let file = 0; file < TREE.filesInEach; file++)
      writeFileSync(join(root, `folder${folder}`, `file${file}`), randomBytes(TREE.fileBytes));
  }
}

/** Each copy goes to a new folder, and none is deleted, since ext4 is slow to reuse inodes that were just freed. */
export async function* benchSmallFiles(folder: string): AsyncGenerator<Row> {
  await using server = await startServer(join(folder, 'home'));
  const box = await server.client.boxes.create();
  const { sh, time } = shellIn(folder, server);
  writeTree(join(folder, 'tree'));

  let round = 0;
  const copyIn: Trial = () => time(`${SANDPEN} box cp tree ${box.id}:/workspace/in${++round}`);
  const copyOut: Trial = () => time(`${SANDPEN} box cp ${box.id}:/workspace/in${round} out${round}`);
  const tarPipe: Trial = () => time(`mkdir tar${round}; tar -C tree -c . | tar -C tar${round} -x`);
  const [inward, outward, tar] = await compare(3, copyIn, copyOut, tarPipe);
  await sh(`diff --recursive tree out${round}`);
  yield timesAsLong('`box cp` of 10,000 small files, in', 'A tar pipe', [inward, tar]);
  yield timesAsLong('`box cp` of 10,000 small files, out', 'A tar pipe', [outward, tar]);
}
