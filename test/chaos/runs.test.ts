import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { connect } from 'node:net';
import { once } from 'node:events';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { SERVERS } from '../faults/servers.js';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';
import { INSTALL_POSTGRES, POSTGRES } from '../support/postgres-server.js';
import { INSTALL_REDIS, REDIS_SERVER } from '../support/redis-server.js';
import { startChaos } from './command.js';

/** Longer than the run's own limit, so that it always gets to clean up. */
const TIMEOUT_MS = 540_000;
const KEYS = 500;
/** Enough for eight samples of the heap. */
const KEYS_FOR_HEAP = 4000;
const EVERY_FAULT =
  /backend-crash: 1, cut: 1, deploy: 1, (failover: 1, )?handover: 1, hang: 1, kill: 4, lost-answer: \d, pause: 1, refusal: 1, slow-link: 1/;
const FAULTS_OF_A_FILE = /busy-file: 1, deploy: 1, handover: 1, kill: 4, pause: 1/;

const shortRun = (mode: string, flags: string[] = [], keys = KEYS) =>
  startChaos(['--mode', mode, '--keys', String(keys), '--seed', '1', ...flags]).ended;

const figure = (output: string, name: string) =>
  Number(new RegExp(`${name}:? +([\\d,]+)`).exec(output)?.[1]?.replaceAll(',', ''));

async function expectPass(mode: string) {
  const { code, output } = await shortRun(mode);
  expect(output).toMatch(/violations none/);
  expect(output).toMatch(mode.endsWith('sqlite') ? FAULTS_OF_A_FILE : EVERY_FAULT);
  expect(output.includes('failover: 1')).toBe(/(redis|mongodb)$/.test(mode));
  expect(figure(output, '  keys')).toBeGreaterThanOrEqual(KEYS);
  expect(figure(output, 'finished')).toBeGreaterThan(0);
  expect(figure(output, '201 replayed')).toBeGreaterThan(0);
  expect(code).toBe(0);
  return output;
}

async function expectWholeCheckouts(mode: string) {
  const output = await expectPass(mode);
  for (const name of ['abandoned', 'declined and undone', 'lookup found it', 'repeat dropped']) {
    expect(figure(output, name)).toBeGreaterThan(0);
  }
}

async function expectCleanDeploy(mode: string, keys: number) {
  const { code, output } = await shortRun(mode, ['--faults', 'deploy'], keys);
  expect(output).toMatch(/violations none/);
  expect(output).toMatch(/faults +deploy: 1\n +exits +with shutdown hooks: 2, without: 1/);
  expect(output).toMatch(/endings +finished: [\d,]+(, never started: \d+)?\n/);
  expect(code).toBe(0);
  return output;
}

async function expectCaught(mode: string, sabotage: string, faults = 'handover') {
  const { code, output } = await shortRun(mode, ['--sabotage', sabotage, '--faults', faults]);
  expect(output).toMatch(/violations .*ran twice: \d/);
  expect(code).toBe(1);
}

describeWith(REDIS_SERVER, INSTALL_REDIS)('a short chaos run on Redis', () => {
  test('runs no key twice and gives each one reply', () => expectPass('redis'), TIMEOUT_MS);

  test('fails without the owner check', () => expectCaught('redis', 'owner-check'), TIMEOUT_MS);

  test(
    'fails without the atomic claim',
    () => expectCaught('redis', 'atomic-claim', 'none'),
    TIMEOUT_MS,
  );

  test(
    'fails in a failover if claims do not wait for the replica',
    () => expectCaught('redis', 'replica-wait', 'failover'),
    TIMEOUT_MS,
  );

  test(
    'leaves no key unknown in a rolling deploy, and keeps its heap flat',
    async () => {
      const output = await expectCleanDeploy('redis', KEYS_FOR_HEAP);
      expect(output).toMatch(/whole run, [\d,]{5,} requests, growth/);
    },
    TIMEOUT_MS,
  );

  test(
    'fails with a leak',
    async () => {
      const flags = ['--sabotage', 'leak', '--faults', 'none'];
      const { code, output } = await shortRun('redis', flags, KEYS_FOR_HEAP);
      expect(output).toMatch(/violations heap grew: 4\n/);
      expect(code).toBe(1);
    },
    TIMEOUT_MS,
  );

  test('finishes every checkout in steps', () => expectWholeCheckouts('steps-redis'), TIMEOUT_MS);

  test(
    'fails in steps without the owner check',
    () => expectCaught('steps-redis', 'owner-check'),
    TIMEOUT_MS,
  );

  test(
    'leaves no process and no file when it is interrupted',
    async () => {
      const folder = mkdtempSync(join(tmpdir(), 'idempotency-interrupt-'));
      const ownFiles = () => readdirSync(folder).filter((name) => name.startsWith('idempotency-'));
      const run = startChaos(['--mode', 'redis'], { TMPDIR: folder });
      try {
        await eventually(() => expect(run.output()).toMatch(/are up, on .*\n/), 120_000);
        // The run's own, the master's and the replica's.
        expect(ownFiles()).toHaveLength(3);
      } finally {
        run.child.kill('SIGINT');
      }

      expect((await run.ended).code).toBe(130);
      expect(ownFiles()).toEqual([]);
      const port = Number(/127\.0\.0\.1:(\d+)/.exec(run.output())![1]);
      await expect(once(connect(port, '127.0.0.1'), 'connect')).rejects.toThrow('ECONNREFUSED');
      rmSync(folder, { recursive: true });
    },
    TIMEOUT_MS,
  );
});

describeWith(POSTGRES, INSTALL_POSTGRES)('a short chaos run on PostgreSQL', () => {
  test('runs no key twice and gives each one reply', () => expectPass('postgres'), TIMEOUT_MS);

  test(
    'leaves no key unknown in a rolling deploy',
    () => expectCleanDeploy('postgres', KEYS),
    TIMEOUT_MS,
  );

  test(
    'gives every key exactly one row in transactions',
    async () => {
      const output = await expectPass('transaction-postgres');
      expect(figure(output, 'effects')).toBe(figure(output, '  keys'));
      expect(figure(output, 'finished')).toBe(figure(output, '  keys'));
    },
    TIMEOUT_MS,
  );

  test(
    'fails in transactions without the owner check',
    () => expectCaught('transaction-postgres', 'owner-check'),
    TIMEOUT_MS,
  );

  test(
    'finishes every checkout in steps',
    () => expectWholeCheckouts('steps-postgres'),
    TIMEOUT_MS,
  );

  test(
    'fails in steps without the durable start',
    () => expectCaught('steps-postgres', 'durable-start'),
    TIMEOUT_MS,
  );
});

for (const server of ['mysql', 'mongodb', 'sqlite'] as const) {
  SERVERS[server].describeOwn(`a short chaos run on ${SERVERS[server].name}`, () => {
    test(
      'finishes every checkout in steps',
      () => expectWholeCheckouts(`steps-${server}`),
      TIMEOUT_MS,
    );
  });
}
