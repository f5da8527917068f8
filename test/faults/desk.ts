import { expect } from 'vitest';
import { MiB } from '../../src/api/limits.js';
import type { Holder } from '../../src/sdk/holder.js';
import { lines, textOf } from '../support/server.js';
import { Folder, hashOf, Ledger } from './model.js';
import type { Story } from './story.js';

const SURVEY = 'cat ledger; mkdir -p files; cd files; find . -type f -exec sha256sum {} + >&2';
const COUNT_SIGNALS = `
let count = 0;
process.on('SIGUSR2', () => console.log(++count)).stdin.resume().on('end', () => setTimeout(() => {}, 100));
console.log(count)`;

/** Commands and files, in a box or a session, with a model of the disk that they should leave. */
export function deskAt(story: Story, holder: Holder, box: string) {
  const [{ dice }, ledger, folder] = [story, new Ledger(), new Folder()];
  const step = <Result>(kind: string, work: () => Promise<Result>) => story.step(kind, box, work);
  const note = (name: string) => `echo ${name} >>ledger`;
  const anyName = () => dice.pick(['a', 'b', 'c', 'd']);

  const command = (kind: string, work: (name: string) => Promise<unknown>) => (name: string) =>
    ledger.record(
      name,
      step(kind, () => work(name)),
    );

  async function write() {
    const [name, bytes] = [anyName(), dice.bytes(dice.pick([1, 5000, 3 * MiB]))];
    folder.change(name, await step('write', () => holder.files.write(`files/${name}`, bytes)), hashOf(bytes));
  }

  /** With no file to work on, it writes one. */
  const onFile = (work: (name: string) => Promise<unknown>) => () =>
    folder.known.length > 0 ? work(dice.pick(folder.known)) : write();

  const works = [
    command('exec', async (name) => {
      const code = dice.below(100);
      const result = await holder.exec(`${note(name)}; sleep 0.${dice.below(3)}; echo ${name}; exit ${code}`);
      expect(result).toMatchObject({ stdout: `${name}\n`, exit_code: code });
    }),
    command('stream', async (name) => {
      const counting = await holder.spawn(`${note(name)}; seq 30000; sleep 0.2; seq 30001 90000`);
      const written = lines(90_000);
      let offset = 0;
      for await (const { text, missing } of counting.text({ allowGaps: true })) {
        // What the server does not keep of an ended command goes with its guest.
        if (missing) expect(story.wasStruck(box), `a gap of ${missing} at ${offset}, in a guest that lives`).toBe(true);
        expect(written.startsWith(text, offset), `the ${text.length} bytes at ${offset}`).toBe(true);
        offset += missing ?? text.length;
      }
      expect(offset).toBe(written.length);
    }),
    command('stdin', async (name) => {
      const [summing, parts] = [
        await holder.spawn(`${note(name)}; sha256sum`, { stdin: true }),
        [10, 300_000, 10].map(dice.bytes),
      ];
      for (const part of parts) await summing.write(part);
      await summing.closeStdin();
      expect(await textOf(summing)).toContain(hashOf(Buffer.concat(parts)));
    }),
    command('signal', async (name) => {
      const counter = await holder.spawn(['sh', '-c', `${note(name)}; exec node -e "$0"`, COUNT_SIGNALS], {
        stdin: true,
      });
      let heard = '';
      for await (const { text } of counter.text()) {
        heard += text;
        if (heard === '0\n') await counter.signal('SIGUSR2');
        else await counter.closeStdin();
      }
      expect(heard).toBe('0\n1\n');
    }),
    write,
    write,
    onFile((name) =>
      step('read', async () => expect(hashOf(await holder.files.read(`files/${name}`))).toBe(folder.hashOf(name))),
    ),
    onFile(async (name) => {
      const [to, hash] = [`${name}m`, folder.hashOf(name)];
      const moved = await step('move', () => holder.files.move(`files/${name}`, `files/${to}`));
      folder.change(name, moved);
      folder.change(to, moved, hash);
    }),
    onFile(async (name) => folder.change(name, await step('remove', () => holder.files.remove(`files/${name}`)))),
  ];

  return {
    work: (name: string) => dice.pick(works)(name),
    /** Compares this disk with the model, or a copy of it. Resolves to nothing if the guest was killed first. */
    check: (copy = holder, id = box) =>
      story.step('check', id, async () => {
        const { stdout, stderr } = await copy.exec(`touch ledger; ${SURVEY}`);
        ledger.check(stdout.split('\n').slice(0, -1));
        folder.check(new Map([...stderr.matchAll(/^(\w+) +\.\/(.*)$/gm)].map(([, hash, name]) => [name, hash])));
      }),
  };
}
