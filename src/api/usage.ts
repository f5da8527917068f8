import { z } from 'zod';
import { pageOf, Time } from './fields.js';
import { LIMITS } from './limits.js';
import type { Route } from './route.js';

const Bytes = z.int().min(0);

export const Sample = z
  .object({
    time: Time,
    cpu_used: z.number().min(0).describe('How many CPUs were kept busy since the sample before; 0.5 is half of one.'),
    cpu_count: z.number().positive().describe("The box's limit, or else the host's count."),
    memory_used: Bytes.describe('Bytes, less the cache that the kernel could drop at once.'),
    memory_cache: Bytes.describe('Bytes of files that the kernel holds in memory for it.'),
    memory_total: Bytes.describe("The box's limit, or else the host's memory."),
    disk_used: Bytes.describe("Bytes. A box with no disk limit shares the host's disk, and reports that."),
    disk_total: Bytes,
  })
  .meta({ id: 'Sample', description: 'What a box used at one time, as its own guest measured it.' });
export type Sample = z.output<typeof Sample>;

export const ListeningPort = z.object({ port: z.int().min(1).max(65_535) }).meta({ id: 'ListeningPort' });
export type ListeningPort = z.output<typeof ListeningPort>;

export const usageRoutes = {
  'GET /v1/{holder}/{id}/metrics': {
    summary: `List a box's last ${LIMITS.samples} samples, oldest first. A box that sleeps has none, and is not woken`,
    access: 'read',
    query: z.strictObject({ after: Time.optional().describe('Only the samples that are later than this.') }),
    reply: pageOf(Sample),
  },
  'GET /v1/{holder}/{id}/ports': {
    summary: 'List the TCP ports of a box that the gate can reach. A box that sleeps has none, and is not woken',
    access: 'read',
    reply: pageOf(ListeningPort),
  },
} as const satisfies Record<string, Route>;
