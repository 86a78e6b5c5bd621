import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { describeWith } from '../support/describe-with.js';
import { run } from './run.js';

const { CURRENT_NODE } = process.env;
const JEST = ['--experimental-vm-modules', 'node_modules/jest/bin/jest.js'];
const SUITES = [
  'test/cases/memory',
  'test/nest/',
  'test/core/format',
  'test/transports/(graphql|messages|openapi)',
];
const NEST_11 = {
  graphql: '13',
  apollo: '13',
  mercurius: '13',
  'event-emitter': '3',
  schedule: '6',
};
const NOT_NEEDED =
  /prisma|typeorm|knex|sequelize|mikro|mongo|mysql|sqlite|throttler|drizzle|kysely|cls|oxlint|playwright|publint|arethetypes|stryker|@nestjs\/cli/;
const onNest11 = mkdtempSync(join(tmpdir(), 'idempotency-nest-11-'));

beforeAll(async () => {
  for (const name of ['src', 'test', 'docs', 'jest.config.js', 'tsconfig.json']) {
    cpSync(name, join(onNest11, name), { recursive: true });
  }
  const versions = Object.entries(JSON.parse(readFileSync('package.json', 'utf8')).devDependencies)
    .filter(([name]) => !NOT_NEEDED.test(name))
    .map(([name, range]) => [
      name,
      name.startsWith('@nestjs/') ? (NEST_11[name.slice(8)] ?? '11') : range,
    ]);
  const manifest = { type: 'module', devDependencies: Object.fromEntries(versions) };
  writeFileSync(join(onNest11, 'package.json'), JSON.stringify(manifest));
  await run(onNest11, 'npm', 'install', '--ignore-scripts', '--legacy-peer-deps');
});
afterAll(() => rmSync(onNest11, { recursive: true, force: true }));

async function expectSuitesToPass(folder: string, node: string) {
  expect(await run(folder, node, ...JEST, ...SUITES)).toMatch(/^\d{3,} passed, 0 failed$/m);
}

test('the HTTP, GraphQL and message suites pass on Nest 11', () =>
  expectSuitesToPass(onNest11, process.execPath));

describeWith(CURRENT_NODE, 'set CURRENT_NODE to the path of a current node')(
  'on a current Node',
  () => {
    test('they pass on Nest 11', () => expectSuitesToPass(onNest11, CURRENT_NODE!));
    test('they pass on Nest 12', () => expectSuitesToPass('.', CURRENT_NODE!));
    test('the suites of every backend pass with node:sqlite', async () => {
      const suites = [
        'test/(steps/)?cases/sqlite',
        'test/faults/(deploys|processes|closed)',
        'test/operator/every',
        'test/cli/settling',
      ];
      const jest = [...JEST, ...suites, '--testNamePattern=node:sqlite', '--maxWorkers=3'];
      const variables = ['SQLITE_DRIVER=node:sqlite', 'FAIL_ON_SKIP='];
      const output = await run('.', 'env', ...variables, CURRENT_NODE!, ...jest);
      expect(output).toMatch(/^\d{3,} passed, 0 failed/m);
    });
  },
);
