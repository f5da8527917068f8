import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Client, StreamableHTTPClientTransport, type Transport } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { compare, expectOutput, timed } from './measure.js';
import { inMs, type Row, timesAsLong } from './rows.js';
import { CLI, startServer } from './server.js';

async function connect(transport: Transport): Promise<Client> {
  const client = new Client({ name: 'bench', version: '1' });
  await client.connect(transport);
  await client.listTools();
  return client;
}

export async function* benchMcp(folder: string): AsyncGenerator<Row> {
  const home = join(folder, 'home');
  await using server = await startServer(home);
  const [command = '', ...args] = [...CLI, 'mcp'];
  const url = new URL('/mcp', server.url);
  const headers = { authorization: `Bearer ${readFileSync(join(home, 'owner.key'), 'utf8').trim()}` };
  const transports = {
    stdio: () => new StdioClientTransport({ command, args, env: { SANDPEN_HOME: home } }),
    HTTP: () => new StreamableHTTPClientTransport(url, { requestInit: { headers } }),
  };

  await server.settle();
  const [start] = await compare(10, async () => {
    const transport = transports.stdio();
    return timed(() => connect(transport)).finally(() => transport.close());
  });
  yield { work: '`sandpen mcp`, from its start to its list of tools', ours: inMs(start) };

  const box = await server.client.boxes.create();
  await server.settle();
  for (const [name, open] of Object.entries(transports)) {
    const client = await connect(open());
    const call = { name: 'run_command', arguments: { command: ['echo', 'hello'] } };
    const samples = await compare(
      50,
      () => timed(async () => expectOutput(JSON.stringify(await client.callTool(call)), 'hello')),
      () => timed(async () => expectOutput((await box.exec(['echo', 'hello'])).stdout, 'hello')),
    );
    yield timesAsLong(`A command through MCP, over ${name}`, "Sandpen's SDK", samples);
    await client.close();
  }
}
