import { afterEach, beforeEach, expect, test } from '@jest/globals';
import { MemoryBackend } from 'nestjs-idempotency-keys';
import { serveConsole } from '../../src/console/standalone.js';
import type { Operator } from '../../src/core/operator/operator.js';
import { standaloneOperator } from '../../src/core/operator/standalone.js';
import { CALL, crash } from '../operator/support.js';
import { send } from '../support/client.js';
import { call, freeing } from './console-app.js';

let operator: Operator;
let served: Awaited<ReturnType<typeof serveConsole>>;
let change: object;
let logged: string[];

beforeEach(async () => {
  const backend = new MemoryBackend();
  await crash(backend);
  logged = [];
  operator = standaloneOperator(backend, console);
  served = await serveConsole(operator, { port: 0, log: (line) => logged.push(line) });
  change = freeing((await operator.inspect(CALL))!);
});

afterEach(() => served.close());

test('only the whole address, under a loopback name and from its own page, gets in', async () => {
  const { url } = served;
  const { origin, port } = new URL(url);
  for (const [address, headers] of [
    [`${origin}/`, {}],
    [`${origin}/${'A'.repeat(32)}/`, {}],
    [url, { host: `other.example:${port}` }],
    [url, { host: `localhost.other.example:${port}` }],
  ] as const) {
    expect((await send(address, { method: 'GET', headers })).status).toBe(403);
    expect((await call(address, 'apply', change, headers)).status).toBe(403);
  }
  expect((await call(url, 'apply', change, { origin: 'http://127.0.0.1:1' })).status).toBe(403);
  expect(logged).toEqual([]);

  const { id } = (await operator.inspect(CALL))!;
  const tunnel = { host: 'localhost:9000', origin: 'http://localhost:9000' };
  expect((await call(url, 'apply', change, tunnel)).json.answer).toEqual([{ outcome: 'done' }]);
  expect(logged).toEqual([expect.stringContaining(id)]);
});

test.each([
  ['text that is not JSON', '{', 'not valid JSON'],
  ['a call that does not exist', { name: 'constructor' }, 'No such call'],
  ['a wrong filter', { name: 'list', input: { filter: { waitsFor: 'x' } } }, 'must be one of'],
  ['no records', { name: 'apply', input: {} }, 'a list of up to 20 records'],
  ['too much', ' '.repeat(5 * 2 ** 20), 'larger than 4 MiB'],
])('%s gets a 400 that says so', async (_name, body, problem) => {
  const { status, json } = await send(served.url, { body });
  expect([status, json.problem]).toEqual([400, expect.stringContaining(problem)]);
});

test('each console has its own token, a taken port is an error, and close frees it', async () => {
  const port = Number(new URL(served.url).port);
  await expect(serveConsole(operator, { port })).rejects.toMatchObject({ code: 'EADDRINUSE' });
  const { url } = served;
  await served.close();
  served = await serveConsole(operator, { port });
  expect((await send(url, { method: 'GET' })).status).toBe(403);
});
