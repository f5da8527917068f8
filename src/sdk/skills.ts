import type { Page } from '../api/fields.js';
import type { Input } from '../api/routes.js';
import type { FoundSkill, ImportedSkill, Skill, SkillFile } from '../api/skills.js';
import type { UploadOptions } from './copy.js';
import type { Abortable, Transport } from './transport.js';
import type { Uploaded } from './upload-types.js';

type Options<Key extends 'POST /v1/skills' | 'POST /v1/skills/discover'> = UploadOptions &
  Omit<Input<Key, 'body'>, 'source' | 'upload_id' | 'upload_is_repo' | 'commit'>;
type Paging = Abortable & Input<'GET /v1/skills', 'query'>;

/** A source is a folder, repo or archive of this machine, which is uploaded, or a URL, which a box fetches. */
export interface Skills {
  /** The result has `left_out` where a folder held credential files, which stay on this machine. */
  import(source: string, options?: Options<'POST /v1/skills'>): Promise<ImportedSkill & Partial<Uploaded>>;
  discover(
    source: string,
    options?: Options<'POST /v1/skills/discover'>,
  ): Promise<Page<FoundSkill> & Partial<Uploaded>>;
  list(options?: Paging): Promise<Page<Skill>>;
  /** `skill` is SLUG or SLUG@REVISION. */
  get(skill: string, options?: Abortable): Promise<Skill>;
  revisions(slug: string, options?: Paging): Promise<Page<Skill>>;
  files(skill: string, options?: Abortable): Promise<Page<SkillFile>>;
  streamFile(skill: string, path: string, options?: Abortable): Promise<AsyncIterable<Uint8Array>>;
  remove(skill: string, options?: Abortable): Promise<void>;
}

export function createSkills(transport: Transport): Skills {
  async function send<Given extends Options<'POST /v1/skills/discover'>>(source: string, options: Given) {
    const { signal, on_progress: _, exclude: _exclude, include: _include, ...body } = options;
    const { sendSource } = await import('./skill-source.js');
    const { left_out, ...sent } = await sendSource(transport, source, options);
    return { request: { body: { ...body, ...sent }, signal }, report: left_out?.length ? { left_out } : {} };
  }

  return {
    async import(source, options = {}) {
      const { request, report } = await send(source, options);
      return { ...(await transport.call('POST /v1/skills', request)), ...report };
    },
    async discover(source, options = {}) {
      const { request, report } = await send(source, options);
      return { ...(await transport.call('POST /v1/skills/discover', request)), ...report };
    },
    list: ({ signal, ...query } = {}) => transport.call('GET /v1/skills', { query, signal }),
    get: (id, { signal } = {}) => transport.call('GET /v1/skills/{id}', { params: { id }, signal }),
    revisions: (id, { signal, ...query } = {}) =>
      transport.call('GET /v1/skills/{id}/revisions', { params: { id }, query, signal }),
    files: (id, { signal } = {}) => transport.call('GET /v1/skills/{id}/files', { params: { id }, signal }),
    streamFile: (id, path, { signal } = {}) =>
      transport.open('GET /v1/skills/{id}/files/content', { params: { id }, query: { path }, signal }),
    remove: (id, { signal } = {}) => transport.call('DELETE /v1/skills/{id}', { params: { id }, signal }),
  };
}
