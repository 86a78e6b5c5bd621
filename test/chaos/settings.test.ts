import { expect, test } from '@jest/globals';
import { Dice } from '../../chaos/dice.js';
import { allowsUnknown, parseRuns, type Settings } from '../../chaos/settings.js';
import { startChaos } from './command.js';

test('with no flags, every mode runs at its full size', () => {
  expect(parseRuns([])).toMatchObject([
    { mode: 'redis', keys: 100_000, sabotage: undefined },
    { mode: 'postgres', keys: 100_000, sabotage: undefined },
    { mode: 'transaction', keys: 20_000, sabotage: undefined },
    { mode: 'steps-redis', keys: 100_000, sabotage: undefined },
    { mode: 'steps-postgres', keys: 100_000, sabotage: undefined },
  ]);
});

test('--mode steps runs the checkout on both backends', () => {
  expect(parseRuns(['--mode', 'steps'])).toMatchObject([
    { mode: 'steps-redis' },
    { mode: 'steps-postgres' },
  ]);
});

test('flags are read as people type them', () => {
  expect(
    parseRuns(['--mode', ' Redis', '--keys=12,000', '--seed', '0', '--faults', 'Deploy, kill']),
  ).toEqual([
    { mode: 'redis', keys: 12_000, seed: 0, faults: ['kill', 'deploy'], sabotage: undefined },
  ]);
});

test('a failover is tried on Redis alone', () => {
  expect(parseRuns(['--faults', 'failover'])).toMatchObject([
    { mode: 'redis' },
    { mode: 'steps-redis' },
  ]);
  expect(() => parseRuns(['--faults', 'failover', '--mode', 'postgres'])).toThrow('needs Redis');
});

test.each([
  ['none', false],
  ['deploy', false],
  ['deploy,slow-link', false],
  ['deploy,kill', true],
  ['failover', true],
])('with --faults %s, whether a key may end as unknown is %s', (faults, allowed) => {
  const [run] = parseRuns(['--faults', faults]) as Settings[];
  expect(allowsUnknown(run!)).toBe(allowed);
});

test.each([
  [
    '--mode=mysql',
    '--mode must be one of redis, postgres, transaction, steps-redis, steps-postgres, steps, but is "mysql".',
  ],
  ['--mode=constructor', '--mode must be one of'],
  ['--keys=0', '--keys must be a whole number from 1 to 1000000, but is "0".'],
  ['--keys=1000001', '--keys must be a whole number'],
  ['--keys=1,5', '--keys must be a whole number'],
  ['--seed=', '--seed must be a whole number'],
  ['--sabotage=lease', '--sabotage must be one of owner-check, atomic-claim, durable-start'],
  ['--faults=deploy,flood', '--faults must be one of kill, pause, deploy'],
  ['--faults=', '--faults must be one of'],
  ['--kyes=5', "Unknown option '--kyes'"],
])('%s is refused', (flag, message) => {
  expect(() => parseRuns([flag])).toThrow(message);
});

test('a wrong flag prints the usage and exits with 2', async () => {
  const { code, output } = await startChaos(['--keys', 'many']).ended;
  expect(output).toMatch(/^--keys must be .*\n\nUsage:/);
  expect(code).toBe(2);
});

test('a seed repeats its choices, and another seed makes others', () => {
  const items = Array.from({ length: 20 }, (_, at) => at);
  const shuffled = (seed: number) => new Dice(seed, 'cycle').shuffle(items);
  expect(shuffled(1)).toEqual(shuffled(1));
  expect(shuffled(1)).not.toEqual(shuffled(2));
  expect(shuffled(1).sort((a, b) => a - b)).toEqual(items);
});
