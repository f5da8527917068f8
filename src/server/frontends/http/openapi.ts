import { z } from 'zod';
import { ERRORS } from '../../../api/errors.js';
import { operationNameOf } from '../../../api/operation-names.js';
import { type Endpoint, endpoints } from '../../../api/routes.js';
import { VERSION } from '../../../api/version.js';

type Schema = z.core.JSONSchema.BaseSchema;

const ErrorReply = z
  .object({
    error: z.object({
      code: z.enum(Object.keys(ERRORS)),
      message: z.string(),
      hint: z.string(),
      request_id: z.string(),
    }),
  })
  .meta({ id: 'Error' });

const BYTES = {};

export function describeApi(): object {
  const components: Record<string, unknown> = {};

  /** Named schemas move to `components`, where OpenAPI's tools look for them. */
  function schemaOf(schema: z.ZodType, io: 'input' | 'output'): Schema {
    const json = JSON.stringify(z.toJSONSchema(z.tuple([schema]), { io, unrepresentable: 'any' }));
    const { $defs, prefixItems } = JSON.parse(json.replaceAll('"#/$defs/', '"#/components/schemas/'));
    Object.assign(components, $defs);
    return prefixItems[0];
  }

  function parametersOf({ path, query, idempotent }: Endpoint): object[] {
    const string = { type: 'string' };
    const { properties = {}, required = [] } = query ? schemaOf(query, 'input') : {};
    return [
      ...[...path.matchAll(/\{(\w+)\}/g)].map(([, name]) => ({ name, in: 'path', required: true, schema: string })),
      ...Object.entries(properties).map(([name, schema]) => ({
        name,
        in: 'query',
        required: required.includes(name),
        schema,
      })),
      ...(idempotent ? [{ name: 'Idempotency-Key', in: 'header', schema: string }] : []),
    ];
  }

  const json = (schema: z.ZodType, io: 'input' | 'output') => ({
    'application/json': { schema: schemaOf(schema, io) },
  });

  function successOf({ reply, download, line, status }: Endpoint): object {
    if (reply) return { [status ?? 200]: { description: 'Done.', content: json(reply, 'output') } };
    if (!download) return { 204: { description: 'Done.' } };
    const description = line ? 'A stream. The schema is that of each line.' : 'A stream.';
    return { 200: { description, content: { [download]: line ? { schema: schemaOf(line, 'output') } : BYTES } } };
  }

  const paths: Record<string, Record<string, object>> = {};
  for (const endpoint of endpoints) {
    const { method, path, summary, access, body, upload } = endpoint;
    const content = body ? json(body, 'input') : upload && { [upload]: BYTES };
    paths[path] = {
      ...paths[path],
      [method.toLowerCase()]: {
        operationId: operationNameOf(endpoint),
        summary,
        tags: [/^\/v1\/(\w+)/.exec(path)?.[1] ?? 'server'],
        security: access === 'public' ? [] : [{ key: access === 'key' ? [] : [access] }],
        parameters: parametersOf(endpoint),
        ...(content && { requestBody: { content } }),
        responses: {
          ...successOf(endpoint),
          default: { description: 'An error.', content: json(ErrorReply, 'output') },
        },
      },
    };
  }

  return {
    openapi: '3.1.0',
    info: { title: 'Sandpen', version: VERSION, license: { name: 'Apache-2.0', identifier: 'Apache-2.0' } },
    paths,
    components: { schemas: components, securitySchemes: { key: { type: 'http', scheme: 'bearer' } } },
  };
}
