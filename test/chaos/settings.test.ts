import { expect, test } from '@jest/globals';
import { parseRuns } from '../../chaos/command-line.js';
import { Dice } from '../../chaos/dice.js';
import { allowsUnknown, type Settings } from '../../chaos/settings.js';
import { startChaos } from './command.js';

const modesOf = (...flags: string[]) => (parseRuns(flags) as Settings[]).map(({ mode }) => mode);
const STORES = ['redis', 'postgres', 'mysql', 'mariadb', 'mongodb', 'sqlite'];

test('with no flags, every mode runs at its full size', () => {
  expect(parseRuns([])).toMatchObject([
    ...STORES.map((mode) => ({ mode, keys: 100_000, sabotage: undefined })),
    ...STORES.slice(1, -1).map((store) => ({ mode: `transaction-${store}`, keys: 20_000 })),
    ...STORES.map((store) => ({ mode: `steps-${store}`, keys: 100_000 })),
  ]);
});

test('--mode steps runs the checkout on every store', () => {
  expect(modesOf('--mode', 'steps')).toEqual(STORES.map((store) => `steps-${store}`));
});

test('flags are read as people type them', () => {
  expect(
    parseRuns(['--mode', ' Redis', '--keys=12,000', '--seed', '0', '--faults', 'Deploy, kill']),
  ).toEqual([
    { mode: 'redis', keys: 12_000, seed: 0, faults: ['kill', 'deploy'], sabotage: undefined },
  ]);
});

test('a fault is tried only on the stores that can have it', () => {
  expect(modesOf('--faults', 'busy-file')).toEqual(['sqlite', 'steps-sqlite']);
  expect(modesOf('--faults', 'failover', '--mode', 'steps')).toEqual([
    'steps-redis',
    'steps-mongodb',
  ]);
  expect(() => parseRuns(['--faults', 'failover', '--mode', 'postgres'])).toThrow(
    'has none of those',
  );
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
  ['--mode=oracle', 'steps-sqlite, transaction, steps, but is "oracle".'],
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
