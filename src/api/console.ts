import { z } from 'zod';
import { Empty, Time } from './fields.js';
import type { Route } from './route.js';
import { BOX_STATES, SESSION_STATES } from './states.js';
import { RUN_STATES } from './terms.js';

const countsOf = <State extends string>(states: readonly [State, ...State[]]) =>
  z.partialRecord(z.enum(states), z.int()).nullable();

const Room = z.object({
  free: z.number(),
  total: z.number(),
  reserve: z.number().describe('With less than this free, new boxes are refused.'),
});

const Summary = z
  .object({
    boxes: countsOf(BOX_STATES),
    sessions: countsOf(SESSION_STATES),
    runs: countsOf(RUN_STATES),
    max_boxes: z.int().nullable().describe("The org's quota."),
    host: z.object({ memory: Room, disk: Room }).nullable().describe('In bytes; null where boxes have no one host.'),
  })
  .meta({ id: 'Summary', description: 'Counts by state. What the key may not read is null.' });
export type Summary = z.output<typeof Summary>;

export const consoleRoutes = {
  'POST /v1/console/links': {
    summary: 'Make a link that signs a browser in to the console, once, with the rights of this key',
    access: 'key',
    body: Empty,
    reply: z.object({ link: z.string(), expires_at: Time }),
    status: 201,
    idempotent: true,
  },
  'GET /v1/summary': {
    summary: "Count the org's boxes, sessions and runs, and say how full the host is",
    access: 'key',
    reply: Summary,
  },
} as const satisfies Record<string, Route>;
