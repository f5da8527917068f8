// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are Dockerfiles
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { SandpenError } from '../../../../api/errors.js';
import { Archive } from '../plan/archive.js';
import { expand, parseWord } from '../plan/words.js';
import { planDockerfile } from './index.js';

const context = Archive.empty();
const planOf = (text: string) => planDockerfile({ text, name: 'Dockerfile' }, context);
const stepsOf = (text: string) => planOf(`FROM host\n${text}`).stages[0].steps;

test.for([
  ['FETCH x', 'The instruction FETCH is not supported'],
  ['RUN --mount=type=ssh git pull', 'type=ssh is not supported'],
  ['RUN --mount=type=cache,target=/c,from=a true', "--mount's from is not supported"],
  ['RUN --network=host true', 'RUN --network=host is not supported'],
  ['RUN --security=insecure true', 'RUN --security=insecure is not supported'],
  ['RUN --device=gpu true', 'RUN --device is not supported'],
  ['COPY --parents a b', 'COPY --parents is not supported'],
  ['COPY --exclude=*.md a b', 'COPY --exclude is not supported'],
  ['ADD --from=a b c', 'ADD --from is not supported'],
  ['COPY --chown a b', 'COPY --chown needs a value'],
  ['COPY a', 'needs a source and a destination'],
  ['RUN', 'RUN needs an argument'],
  ['RUN <<EOF\necho', 'The heredoc <<EOF never ends'],
  ['ENV A=1 B', 'ENV takes NAME=VALUE'],
  ['ENV A="open', 'A closing " is missing'],
  ['ENV A=${B:0:2}', 'The substitution ${B:0:2} is not supported'],
  ['SHELL bash -c', 'SHELL takes a list'],
  ['CMD ["a", 1]', 'only strings'],
  ['HEALTHCHECK --interval=5 CMD true', '--interval cannot be 5'],
  ['ONBUILD COPY a', 'needs a source'],
  ['FROM a b', 'FROM takes IMAGE'],
])('%j is refused by name and line', ([line, message]) => {
  expect(() => stepsOf(`# a comment\n${line}`)).toThrow(
    expect.objectContaining({ line: 3, message: expect.stringContaining(message) }),
  );
});

test('what comes before the first stage is checked too', () => {
  expect(() => planOf('# syntax=example.com/other\nFROM host')).toThrow('line 1: The syntax example.com/other');
  expect(() => planOf('RUN true')).toThrow('line 1: RUN comes before any FROM');
  expect(() => planOf('# only this')).toThrow('has no FROM');
  expect(planOf('# syntax=docker/dockerfile:1.7\n# check=skip=all\nARG A\nFROM host').args).toHaveLength(1);
});

test('a shift, or a quoted <<, swallows no later line, and a heredoc gives up none of its own', () => {
  const commandsOf = (text: string) => stepsOf(text).map((step) => step.op === 'run' && step.command);
  expect(commandsOf('RUN echo "a <<b c" $((1 << 2))\nRUN two')).toEqual(['echo "a <<b c" $((1 << 2))', 'two']);
  expect(commandsOf('RUN cat 3<<A\nRUN in \\\nA\nRUN two')).toEqual(['cat 3<<A\nRUN in \\\nA', 'two']);
  expect(commandsOf("RUN cat << 'EOF' >f\nFROM x\nEOF\nRUN two")).toEqual(["cat << 'EOF' >f\nFROM x\nEOF", 'two']);
  for (const [marker, end] of [
    ["<< 'PY3'", 'PY3'],
    ['<< eof', 'eof'],
    ['<<\\EOF', 'EOF'],
  ])
    expect(commandsOf(`RUN echo $(( 1 << N )); cat ${marker} >f\nimport a\n${end}\nRUN two`)).toHaveLength(2);
  expect(commandsOf('RUN echo a\\\\\nRUN two')).toEqual(['echo a\\\\', 'two']);
  expect(commandsOf('RUN cat >f <<EOF\nx\nEOF\nRUN cat <<<word\nRUN three')).toHaveLength(3);
});

test('a file from Windows reads as any other', () => {
  const text = 'FROM host\nRUN a \\\n  b\nCOPY <<EOF /f\nline\nEOF\nENV A=1\n';
  expect(planOf(`\uFEFF${text.replaceAll('\n', '\r\n')}`).stages).toEqual(planOf(text).stages);
});

test('a no-break space, as pasted from a page, parts words as it does for Docker', () => {
  expect(planOf('FROM host\u00a0AS\u00a0pasted').stages[0].name).toBe('pasted');
});

test('any text becomes a plan, or is refused with a reason', () => {
  const keywords = 'FROM RUN COPY ADD ENV ARG CMD ONBUILD HEALTHCHECK EXPOSE'.split(' ').map((word) => `\n${word} `);
  const pieces = [...keywords, ...'\n\\\t "\'#=[],$}aé', '${a', ':-', '<<A', '<<-', '\nA\n', '--mount=', '--from='];
  fc.assert(
    fc.property(fc.string({ unit: fc.constantFrom(...pieces), maxLength: 20 }), (text) => {
      try {
        planOf(`FROM host${text}`);
      } catch (error) {
        expect(error).toBeInstanceOf(SandpenError);
      }
    }),
    { numRuns: 2000 },
  );
});

test('however instructions are continued and commented, each is read once, with its line', () => {
  const between = fc.constantFrom(' ', ' \\\n', ' \\  \n  ', ' \\\n# RUN no\n', ' \\\n\n\t');
  const instruction = fc.tuple(
    fc.constantFrom('', '\n', '  ', '# \\\n'),
    fc.array(between, { minLength: 1, maxLength: 4 }),
  );
  fc.assert(
    fc.property(fc.array(instruction, { maxLength: 5 }), (all) => {
      const text = all
        .map(([before, gaps], index) => `${before}RUN${gaps.map((gap) => `${gap}w${index}`).join('')}`)
        .join('\n');
      const lines = `FROM host\n${text}`.split('\n');
      expect(stepsOf(text).map(({ origin }) => [origin.text, lines[origin.line - 1].trim().slice(0, 3)])).toEqual(
        all.map(([, gaps], index) => [`RUN${` w${index}`.repeat(gaps.length)}`, 'RUN']),
      );
    }),
  );
});

test('a quoted word is its own text, and a value cannot grow without bound', () => {
  fc.assert(
    fc.property(fc.string({ unit: fc.constantFrom(...'a $"\'\\{}\n') }), (text) => {
      expect(expand(parseWord(`"${text.replace(/["$\\]/g, '\\$&')}"`), new Map())).toBe(text);
    }),
  );
  const scope = new Map([['A', 'a'.repeat(100_000)]]);
  for (const word of ['$A$A', '${A//a/$A}']) expect(() => expand(parseWord(word), scope)).toThrow('characters long');
  expect(() => expand(parseWord('${B:?give it}'), scope)).toThrow('B: give it');
});

test('a directive counts only before any other line', () => {
  expect(planOf('#syntax=docker/dockerfile\n # Escape = `\nFROM host\nRUN a `\nb').stages[0].steps).toHaveLength(1);
  for (const first of ['', '# a comment', '# owner=me', '# escape='])
    expect(planOf(`${first}\n# escape=\`\nFROM host\nRUN a \\\nb`).stages[0].steps).toHaveLength(1);
  expect(() => planOf('# escape=x\nFROM host')).toThrow('line 1: The escape character cannot be x');
  expect(() => planOf('# escape=` why\nFROM host')).toThrow('line 1: The escape character cannot be ` why');
  expect(() => planOf('# escape=`\n# escape=`\nFROM host')).toThrow('line 2: There are two escape directives');
  expect(planOf('# check= \n# escape=` \nFROM host\nRUN a `\nb').stages[0].steps).toHaveLength(1);
});

test('the longest value can be trimmed by the longest pattern, but not again and again in one instruction', () => {
  const expanded = (word: string) =>
    expand(parseWord(word), new Map(Object.entries({ A: `${'a'.repeat(1023)}b`, B: `*${'a'.repeat(1022)}?` })));
  expect([expanded('${A%$B}'), expanded('${A%%$B}'), expanded('${A#$B}')]).toEqual(['a', '', 'b']);
  for (const word of ['${A%$B}'.repeat(4), '${A//a/}'.repeat(2000)])
    expect(() => expanded(word)).toThrow('trims or replaces too much');
});

test("a base's ONBUILD instructions may be no longer than a Dockerfile", () => {
  const { triggers, stages } = planOf('FROM host');
  const run = `RUN ${'a'.repeat(200_000)}`;
  expect(triggers?.([run], stages[0].origin)).toHaveLength(1);
  expect(() => triggers?.([run, run], stages[0].origin)).toThrow('over 256K in all');
});
