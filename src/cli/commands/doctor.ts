import type { ServerStatus } from '../../api/server.js';
import { VERSION } from '../../api/version.js';
import { gather } from '../../sdk/pages.js';
import { LOCAL_PROFILE } from '../../sdk/profiles.js';
import type { Context, Register } from '../context.js';
import { asSandpenError, note, plain } from '../print.js';
import { faultsOf, fixOf, requireSetUp } from '../setup.js';
import { enforcedLimits } from './server/index.js';

interface Check {
  name: string;
  status: 'ok' | 'warning' | 'fault';
  detail: string;
  fix?: string;
}

const TOOLS = 'bash git curl python3 node npm';
const CGROUP_FIX =
  'Run the server as root, or in a systemd login session on cgroup v2. For cpus there, root adds Delegate=cpu memory pids to user@.service.';

function checkLimits(status: ServerStatus): Check {
  const { memory, cpus, processes } = status.enforced;
  const detail = `enforced: ${enforcedLimits(status, true) || 'none'}; not enforced: ${enforcedLimits(status, false) || 'none'}`;
  // The kubelet alone can limit a pod's processes, and nothing in the pod shows whether it does.
  return memory && cpus && (processes || status.driver === 'kubernetes')
    ? { name: 'limits', status: 'ok', detail }
    : { name: 'limits', status: 'warning', detail, fix: CGROUP_FIX };
}

async function checkBundles({ client }: Context, { bundle }: ServerStatus): Promise<Check> {
  const name = 'bundle';
  const released = bundle.hash.slice(0, 12);
  if (bundle.behind)
    return { name, status: 'warning', detail: `${released} is behind the source`, fix: 'sandpen bundle release' };
  const { items } = await gather(client.boxes.list);
  const behind = items.filter(
    ({ state, bundle_behind }) => bundle_behind && (state === 'running' || state === 'paused'),
  );
  if (behind.length === 0) return { name, status: 'ok', detail: `${released} is current` };
  const detail = `these boxes are behind the source: ${behind.map((box) => box.name ?? box.id).join(', ')}`;
  return {
    name,
    status: 'warning',
    detail,
    fix: 'Stop and wake each. If its environment pins a bundle: sandpen environment set NAME --bundle latest',
  };
}

/** Each check depends on those before it, so the checks stop at the first failure. */
async function* examine(context: Context): AsyncGenerator<Check> {
  if (context.connection.profile === LOCAL_PROFILE) {
    const faults = await faultsOf(context.home);
    yield* faults.map(
      (fault): Check => ({
        name: 'host',
        status: fault.optional ? 'warning' : 'fault',
        detail: fault.problem,
        fix: fixOf(fault),
      }),
    );
    if (faults.some(({ optional }) => !optional)) return;
    if (faults.length === 0) yield { name: 'host', status: 'ok', detail: 'has what boxes need' };
  }

  const status = await context.client.server.status();
  const server = { name: 'server', detail: `${status.version} at ${status.url}, with the ${status.driver} driver` };
  const upgrade = `This client is ${VERSION}. Restart the server, or install its client from ${status.url}/sandpen.tgz`;
  yield status.version === VERSION ? { ...server, status: 'ok' } : { ...server, status: 'warning', fix: upgrade };
  yield checkLimits(status);
  yield await checkBundles(context, status);

  await using box = await context.client.boxes.create({ image: 'host', throwaway: true });
  yield { name: 'box', status: 'ok', detail: 'starts' };
  const script = `for tool in ${TOOLS}; do command -v $tool >/dev/null || echo $tool; done; sudo -n true || echo sudo`;
  const missing = (await box.exec(script, { timeout: 30 })).stdout.trim().replaceAll('\n', ', ');
  const fix =
    box.info.image === 'host'
      ? "Install them on the server's host, under /usr, and restart the server."
      : `Add them to ${box.info.image}, or give the server another --default-image.`;
  yield missing
    ? { name: 'tools', status: 'fault', detail: `these do not work in a box: ${missing}`, fix }
    : { name: 'tools', status: 'ok', detail: `${TOOLS} sudo` };
}

function show({ name, status, detail, fix }: Check): string {
  return `${status.padEnd(8)}${name.padEnd(8)}${plain(detail)}${fix ? `\n${'fix'.padStart(11)}     ${fix}` : ''}`;
}

export const doctor: Register = (parent, context) => {
  parent
    .command('doctor')
    .description('start a real box, and name the fix for each fault')
    .action(async () => {
      const checks: Check[] = [];
      try {
        for await (const check of examine(context)) checks.push(check);
      } catch (error) {
        const { message, hint } = asSandpenError(error);
        const name = checks.some((check) => check.name === 'server') ? 'box' : 'server';
        const fix = hint.includes('sandpen doctor')
          ? `Mend what that names. The server's log has more: ${context.home.logFile}`
          : hint;
        checks.push({ name, status: 'fault', detail: message, fix });
      }
      const ok = checks.every(({ status }) => status !== 'fault');
      context.print({ ok, checks }, () => checks.map(show).join('\n'));
      if (!ok) process.exitCode = 1;
    });

  parent
    .command('setup')
    .description('install what this machine lacks for running boxes')
    .option('-y, --yes', 'use sudo without asking')
    .action(async (flags: { yes?: boolean }) => {
      await requireSetUp(context.home, { ...flags, extras: true, offers: true });
      note('This machine has what boxes need.');
    });
};
