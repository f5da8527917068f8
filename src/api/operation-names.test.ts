import { expect, test } from 'vitest';
import { operationNameOf } from './operation-names.js';
import { endpoints } from './routes.js';

const names = Object.fromEntries(endpoints.map((each) => [`${each.method} ${each.path}`, operationNameOf(each)]));

test('every operation has a name of its own, in camel case', () => {
  const all = Object.values(names);
  expect(all.filter((name, index) => all.indexOf(name) !== index)).toEqual([]);
  expect(all.filter((name) => !/^[a-z]+([A-Z][a-z]+)*$/.test(name))).toEqual([]);
});

test('a name is a verb and the nouns of the path', () => {
  expect(names).toMatchObject({
    'POST /v1/boxes': 'createBox',
    'GET /v1/boxes/{id}': 'getBox',
    'POST /v1/boxes/{id}/pause': 'pauseBox',
    'GET /v1/boxes/{id}/execs': 'listBoxExecs',
    'POST /v1/sessions/{id}/execs/{exec}/stdin': 'writeSessionExecStdin',
    'PATCH /v1/orgs/{id}': 'updateOrg',
    'POST /api/send': 'dispatchSend',
    'GET /api/send': 'dispatchSendByQuery',
  });
});
