import dns from 'dns-packet';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { answerTo, readQuestion } from './dns.js';

const queryFor = (id: number, name: string, type: string) =>
  dns.encode({ type: 'query', id, questions: [{ name, type }], additionals: [{ type: 'OPT', name: '.' }] });

test("a library's query is read, and the library reads the answer", () => {
  const [types, addresses] = [fc.constantFrom('A', 'AAAA', 'MX'), fc.option(fc.ipV4(), { nil: undefined })];
  fc.assert(
    fc.property(fc.nat(65_535), fc.domain(), types, addresses, (id, name, type, data) => {
      const question = readQuestion(queryFor(id, name, type));
      expect(question.name).toBe(name);
      expect(dns.decode(answerTo(question, data))).toMatchObject({
        id,
        type: 'response',
        rcode: data ? 'NOERROR' : 'NXDOMAIN',
        questions: [{ name, type }],
        answers: data && type === 'A' ? [{ name, type, class: 'IN', ttl: 1, data }] : [],
        additionals: [],
      });
    }),
  );
});

test('a query that is cut short, and an answer, are no questions', () => {
  const question = readQuestion(queryFor(1, 'example.com', 'A'));
  for (let length = 0; length < question.bytes.length; length++)
    expect(readQuestion(question.bytes.subarray(0, length))).toBeUndefined();
  expect(readQuestion(answerTo(question, '127.0.0.1'))).toBeUndefined();
});
