import { z } from 'zod';
import { PageQuery, Path, pageOf, QueryFlag, QueryLabels, Time, text } from './fields.js';
import type { Route } from './route.js';

export const FileEntry = z
  .object({
    name: z.string(),
    type: z.enum(['file', 'directory', 'symlink']).describe('Sockets, pipes and devices count as files.'),
    size: z.number(),
    mode: z.int(),
    owner: z.string(),
    group: z.string(),
    modified_at: Time,
    target: z.string().optional().describe('Where a symlink points.'),
    attributes: z
      .record(z.string(), z.string())
      .optional()
      .describe('Its `user.` extended attributes, less that prefix.'),
  })
  .meta({ id: 'FileEntry' });
export type FileEntry = z.output<typeof FileEntry>;

export const FileEvent = z
  .object({
    type: z
      .enum(['create', 'write', 'chmod', 'rename', 'remove'])
      .describe('A `rename` has the old name, and a `create` the new.'),
    path: z.string().describe('Relative to the watched folder.'),
    entry: FileEntry.optional().describe('With `entries`: what is there by now, if anything.'),
  })
  .meta({ id: 'FileEvent' });
export type FileEvent = z.output<typeof FileEvent>;

const Mode = z
  .union([z.number(), z.string().regex(/^(0[0-7]*|[1-9]\d*)$/)])
  .transform((mode) => (typeof mode === 'number' ? mode : Number.parseInt(mode, mode.startsWith('0') ? 8 : 10)))
  .pipe(z.int().min(0).max(0o777))
  .describe('In decimal, or in octal with a leading 0.');

const At = z.strictObject({ path: Path.describe("Absolute, or relative to /workspace or the session's `cwd`.") });

const Making = At.extend({ user: text(64).min(1).optional().describe('Who owns what this makes; by default `user`.') });

export const fileRoutes = {
  'GET /v1/{holder}/{id}/files': {
    summary: 'List a folder, by name',
    access: 'read',
    query: At.extend(PageQuery.shape),
    reply: pageOf(FileEntry),
  },
  'GET /v1/{holder}/{id}/files/stat': {
    summary: 'Describe a path',
    access: 'read',
    query: At.extend({ follow: QueryFlag.default(true).describe('Describe what a link leads to, and not the link.') }),
    reply: FileEntry,
  },
  'GET /v1/{holder}/{id}/files/watch': {
    summary: 'Stream the changes in a folder. None is missed once the reply has begun',
    access: 'read',
    query: At.extend({
      recursive: QueryFlag.default(false),
      entries: QueryFlag.default(false).describe('Describe each changed path too.'),
    }),
    download: 'application/x-ndjson',
    line: FileEvent,
  },
  'GET /v1/{holder}/{id}/files/content': {
    summary: 'Read a file',
    access: 'read',
    query: At,
    download: 'application/octet-stream',
  },
  'PUT /v1/{holder}/{id}/files/content': {
    summary: 'Write a file whole or not at all, making its folders',
    access: 'write',
    query: Making.extend({
      mode: Mode.optional(),
      modified_at: Time.optional(),
      attributes: QueryLabels.optional().describe('A JSON object, to store as `user.` extended attributes.'),
      exclusive: QueryFlag.optional().describe('Fail with `already_exists` if anything has that path.'),
    }),
    upload: 'application/octet-stream',
    reply: FileEntry,
  },
  'GET /v1/{holder}/{id}/files/archive': {
    summary: "Read a folder's contents as a tar",
    access: 'read',
    query: At,
    download: 'application/x-tar',
  },
  'PUT /v1/{holder}/{id}/files/archive': {
    summary: 'Unpack a tar into a folder',
    access: 'write',
    query: At,
    upload: 'application/x-tar',
  },
  'POST /v1/{holder}/{id}/files/mkdir': { summary: 'Make a folder and its parents', access: 'write', body: Making },
  'POST /v1/{holder}/{id}/files/move': {
    summary: 'Rename a file or folder',
    access: 'write',
    body: Making.extend({ to: Path }),
    idempotent: true,
  },
  'DELETE /v1/{holder}/{id}/files': {
    summary: 'Remove a file or folder',
    access: 'write',
    query: At.extend({ recursive: QueryFlag.default(false) }),
  },
} as const satisfies Record<string, Route>;
