import { type Command, InvalidArgumentError } from 'commander';
import type { AuditEntry, Key, Org } from '../../api/access.js';
import { SandpenError } from '../../api/errors.js';
import { SCOPES, type Scope } from '../../api/scopes.js';
import { formatSize, parseSize } from '../../api/units.js';
import { gather } from '../../sdk/pages.js';
import type { Register } from '../context.js';
import { count, duration, flag, repeated } from '../flags.js';
import { ago, fields, note, table } from '../print.js';

interface GrantFlags {
  org?: string;
  name?: string;
  scope?: Scope[];
  secret?: string[];
  allow?: string[];
  ttl?: number;
}

const ORG = ['--org <org>', "another org's id or name, for an operator"] as const;

function scopes(text: string, earlier: Scope[] = []): Scope[] {
  const found = SCOPES.find((scope) => scope === text);
  if (!found) throw new InvalidArgumentError(`The scopes are ${SCOPES.join(', ')}.`);
  return [...earlier, found];
}

function addGrantFlags(command: Command): Command {
  return command
    .option(...ORG)
    .option('--scope <scope>', 'what the key may do (default: write to sessions, boxes, skills and storage)', scopes)
    .option('--secret <name>', 'a secret that it may use, with its hosts', repeated)
    .option('--allow <host[:port]>', 'a host that it may open (default: any that you may)', repeated)
    .option('--name <name>', 'a label for the key');
}

const grantOf = ({ scope, secret, ...rest }: GrantFlags) => ({ ...rest, scopes: scope, secrets: secret });

export const token: Register = (parent, context) => {
  const group = parent.command('token').description('one-time bootstrap tokens');
  addGrantFlags(group.command('create').description('print a token, which an agent trades for a key'))
    .option('--ttl <duration>', 'how long it can be used (default: 15m)', duration)
    .action(async (flags: GrantFlags) => {
      const made = await context.client.tokens.create(grantOf(flags));
      context.print(made, () => made.token);
      if (context.json || !process.stderr.isTTY) return;
      const { url } = await context.client.server.status();
      note(`It works once, until ${made.expires_at}. Give it to an agent with its guide: ${url}/sandpen-skill.md`);
    });
};

function stateOf({ revoked_at, expires_at }: Key): string {
  if (revoked_at) return 'revoked';
  return expires_at && Date.parse(expires_at) <= Date.now() ? 'expired' : 'active';
}

const keyTable = table<Key>(
  {
    ID: ({ id }) => id,
    NAME: ({ name }) => name,
    STATE: stateOf,
    CREATED: (key) => ago(key.created_at),
    SCOPES: (key) => key.scopes.join(' '),
  },
  'There are no keys. Make one: sandpen key create',
);

export const key: Register = (parent, context) => {
  const group = parent.command('key').description('API keys');
  addGrantFlags(group.command('create').description('print a new key, which is shown this once'))
    .option('--ttl <duration>', 'how long it works (default: until it is revoked)', duration)
    .action(async (flags: GrantFlags) =>
      context.print(await context.client.keys.create(grantOf(flags)), (made) => made.key),
    );

  group
    .command('list')
    .description('list keys')
    .option(...ORG)
    .action(async ({ org }: GrantFlags) =>
      context.print(await gather((page) => context.client.keys.list({ ...page, org })), keyTable),
    );

  group
    .command('revoke')
    .description('end a key at once, with its open streams and unspent tokens')
    .argument('<id>', "the key's id")
    .action(async (id: string) => {
      await context.client.keys.revoke(id);
      context.confirm({ revoked: [id] }, `Revoked ${id}.`);
    });
};

const orgTable = table<Org>(
  {
    ID: ({ id }) => id,
    NAME: ({ name }) => name,
    'MAX BOXES': ({ max_boxes }) => max_boxes,
    'MAX MEMORY': ({ max_memory }) => max_memory && formatSize(max_memory),
    'MAX DISK': ({ max_disk }) => max_disk && formatSize(max_disk),
  },
  '',
);

type QuotaFlags = Partial<Record<'maxBoxes' | 'maxMemory' | 'maxDisk', number>>;

function addQuotaFlags(command: Command): Command {
  // Commander would turn a null into an empty string.
  const orNone = (parse: (text: string) => number) => (text: string) => (text === 'none' ? Infinity : parse(text));
  return command
    .option('--max-boxes <n>', 'its quota of boxes, or none', orNone(count))
    .option('--max-memory <size>', 'the memory of its boxes that are up, or none', orNone(flag(parseSize)))
    .option('--max-disk <size>', "its boxes' disks and all that it stores, or none", orNone(flag(parseSize)));
}

function quotasOf({ maxBoxes, maxMemory, maxDisk }: QuotaFlags) {
  const limit = (value: number | undefined) => (value === Infinity ? null : value);
  return { max_boxes: limit(maxBoxes), max_memory: limit(maxMemory), max_disk: limit(maxDisk) };
}

export const org: Register = (parent, context) => {
  const group = parent.command('org').description('tenants');

  addQuotaFlags(group.command('create').description('make an org, and print its id'))
    .argument('<name>', 'its name')
    .action(async (name: string, flags: QuotaFlags) =>
      context.print(await context.client.orgs.create({ name, ...quotasOf(flags) }), ({ id }) => id),
    );

  addQuotaFlags(group.command('set').description("change an org's quotas"))
    .argument('<org>', 'its id or name')
    .action(async (ref: string, flags: QuotaFlags) => {
      const quotas = quotasOf(flags);
      if (Object.values(quotas).every((value) => value === undefined))
        throw new SandpenError(
          'invalid_request',
          'No quota was given.',
          'Pass --max-boxes, --max-memory or --max-disk.',
        );
      context.print(await context.client.orgs.set(ref, quotas), fields);
    });

  group
    .command('list')
    .description('list orgs')
    .action(async () => context.print(await gather(context.client.orgs.list), orgTable));
};

export const auth: Register = (parent, context) => {
  parent
    .command('auth')
    .description('the key in use')
    .command('introspect')
    .description('show whose key it is, and what it may do')
    .action(async () =>
      context.print(await context.client.auth.introspect(), ({ org, key_id, scopes, secrets, allow, expires_at }) =>
        fields({
          org: `${org.name} (${org.id})`,
          key_id,
          scopes: scopes.join(' '),
          secrets: secrets.join(' '),
          allow: allow && (allow.join(', ') || 'nothing'),
          expires_at: expires_at ?? 'never',
        }),
      ),
    );
};

interface AuditFlags {
  org?: string;
  subject?: string;
  key?: string;
  action?: string;
  internal: boolean;
  limit: number;
}

const auditTable = table<AuditEntry>(
  {
    TIME: ({ time }) => time,
    KEY: ({ key_id }) => key_id ?? 'the server',
    LABEL: ({ key_name }) => key_name,
    ACTION: ({ action }) => action,
    SUBJECT: ({ subject }) => subject,
    DETAILS: ({ details }) => JSON.stringify(details).replace(/^\{\}$/, ''),
  },
  'Nothing matches.',
);

export const audit: Register = (parent, context) => {
  parent
    .command('audit')
    .description('list who did what, newest first')
    .option(...ORG)
    .option('--subject <id>', 'only what was done to this')
    .option('--key <id>', 'only what this key did')
    .option('--action <text>', 'only the actions that hold this, such as box. or delete')
    .option('--no-internal', 'leave out the work of helper boxes')
    .option('--limit <n>', 'at most this many', count, 100)
    .action(async ({ org, subject, key, action, internal, limit }: AuditFlags) => {
      const filter = { org, subject, key_id: key, action, ...(!internal && { internal }) };
      context.print(await gather((page) => context.client.audit.list({ ...page, ...filter }), limit), auditTable);
    });
};
