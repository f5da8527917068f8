import { z } from 'zod';
import { Envelope, Greeting, guestReplies, OPERATIONS, type Operation } from '../../src/protocol/guest.js';

/** Leaves out descriptions, and zod's own pattern for a time: neither is part of the protocol. */
function jsonSchemaOf(schema: z.ZodType) {
  const { $schema, ...rest } = z.toJSONSchema(schema, {
    metadata: z.registry(),
    override({ jsonSchema }) {
      if (jsonSchema.format === 'date-time') delete jsonSchema.pattern;
      if (jsonSchema.maximum === Number.MAX_SAFE_INTEGER) delete jsonSchema.maximum;
      if (jsonSchema.minimum === Number.MIN_SAFE_INTEGER) delete jsonSchema.minimum;
    },
  });
  return rest;
}

function describeOperation({ request, upload, replies }: Operation) {
  const describeReply = (reply: Operation['replies'][number]) =>
    'repeated' in reply
      ? { repeated: reply.repeated.map((each) => (each === 'data' ? each : jsonSchemaOf(each))) }
      : jsonSchemaOf(reply);
  return { request: jsonSchemaOf(request), ...(upload && { upload }), replies: replies.map(describeReply) };
}

/** Today's table, in the form of the files in versions/. */
export function describeProtocol() {
  const operations = Object.entries(OPERATIONS).map(([op, operation]) => [op, describeOperation(operation)]);
  return {
    envelope: jsonSchemaOf(Envelope),
    error: jsonSchemaOf(guestReplies.error),
    greeting: jsonSchemaOf(Greeting),
    operations: Object.fromEntries(operations),
  };
}
