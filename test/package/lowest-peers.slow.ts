import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { describeWith } from '../support/describe-with.js';
import { INSTALL_POSTGRES, POSTGRES, startPostgres } from '../support/postgres-server.js';
import { freePort } from '../support/programs.js';
import { INSTALL_REDIS, REDIS_SERVER, startRedis } from '../support/redis-server.js';
import { createApp, pack, run } from './run.js';

const { peerDependencies } = JSON.parse(readFileSync('package.json', 'utf8'));
// Each range starts with its lowest version.
const LOWEST = Object.fromEntries(
  Object.entries<string>(peerDependencies).map(([name, range]) => [name, /[\d.]+/.exec(range)![0]]),
);
const COMPANIONS = {
  '@nestjs/platform-express': LOWEST['@nestjs/core'],
  '@nestjs/apollo': LOWEST['@nestjs/graphql'],
  '@apollo/server': '4',
  graphql: '16',
};

const folder = mkdtempSync(join(tmpdir(), 'idempotency-lowest-'));
const app = join(folder, 'app');

beforeAll(async () => {
  const packages = Object.entries({ ...LOWEST, ...COMPANIONS }).map((pair) => pair.join('@'));
  const { tarball } = await pack(folder);
  await createApp(app, 'test/package/every-peer-app.ts', 'main.cjs', [tarball, ...packages]);
});
afterAll(() => rmSync(folder, { recursive: true, force: true }));

async function expectEachToRunOnce(driver: string, url = '', ...flags: string[]) {
  const args = ['main.cjs', driver, url, String(await freePort())];
  const output = await run(app, process.execPath, ...flags, ...args);
  const twice = (reply) => [reply, reply];
  expect(JSON.parse(output)).toEqual({
    route: twice({ run: 1 }),
    service: twice({ run: 2 }),
    message: twice({ run: 3 }),
    mutation: twice({ data: { pay: { run: 4 } } }),
    runs: 4,
    parameters: [expect.objectContaining({ name: 'Idempotency-Key', in: 'header' })],
    statuses: ['201', '400', '409', '410', '415', '422', '503'],
  });
}

test.each([
  ['ESM', '--experimental-require-module'],
  ['CommonJS', '--no-experimental-require-module'],
])('the %s build runs each call once on the lowest peers', (_build, flag) =>
  expectEachToRunOnce('memory', '', flag),
);

describeWith(REDIS_SERVER, INSTALL_REDIS)('the lowest Redis clients', () => {
  test.each(['ioredis', 'redis'])('%s runs each call once', async (driver) => {
    const server = await startRedis();
    await expectEachToRunOnce(driver, server.url).finally(() => server.stop());
  });
});

describeWith(POSTGRES, INSTALL_POSTGRES)('the lowest PostgreSQL client', () => {
  test('pg runs each call once', async () => {
    const server = await startPostgres();
    await expectEachToRunOnce('pg', server.url).finally(() => server.stop());
  });
});
