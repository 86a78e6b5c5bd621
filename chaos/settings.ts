import { randomInt } from 'node:crypto';
import { parseArgs } from 'node:util';
import type { Times, Work } from './protocol.js';
import { SABOTAGES, type Sabotage } from './sabotage.js';
import { SERVERS, type ServerName } from './servers.js';

export const HAS_TRANSACTIONS: ServerName[] = ['postgres', 'mysql', 'mariadb', 'mongodb'];
const FAILS_OVER: ServerName[] = ['redis', 'mongodb'];

/** Each work's full size. A cycle of faults has four kills. */
const SIZES = {
  plain: { keys: 100_000, keysPerCycle: 10_000 },
  transaction: { keys: 20_000, keysPerCycle: 1500 },
  steps: { keys: 100_000, keysPerCycle: 10_000 },
};

/** Such as `redis`, `steps-redis` or `transaction-postgres`. */
type Mode = ServerName | `${Exclude<Work, 'plain'>}-${ServerName}`;

interface ModeSettings {
  readonly server: ServerName;
  readonly work: Work;
  readonly keys: number;
  readonly keysPerCycle: number;
}

const EVERY_SERVER = Object.keys(SERVERS) as ServerName[];

const modesOf = (work: Work, servers: ServerName[]): [string, ModeSettings][] =>
  servers.map((server) => [
    work === 'plain' ? server : `${work}-${server}`,
    { server, work, ...SIZES[work] },
  ]);

export const MODES = Object.fromEntries([
  ...modesOf('plain', EVERY_SERVER),
  ...modesOf('transaction', HAS_TRANSACTIONS),
  ...modesOf('steps', EVERY_SERVER),
]) as Record<Mode, ModeSettings>;

const EVERY_MODE = Object.keys(MODES) as Mode[];

/** What `--mode` takes, and the modes that each name stands for. */
const MODE_NAMES: Record<string, Mode[]> = {
  ...Object.fromEntries(EVERY_MODE.map((mode) => [mode, [mode]])),
  transaction: EVERY_MODE.filter((mode) => MODES[mode].work === 'transaction'),
  steps: EVERY_MODE.filter((mode) => MODES[mode].work === 'steps'),
};

const FAULTS = [
  'kill',
  'pause',
  'deploy',
  'cut',
  'hang',
  'refusal',
  'lost-answer',
  'slow-link',
  'backend-crash',
  'failover',
  'busy-file',
  'handover',
] as const;

export type Fault = (typeof FAULTS)[number];

/** What `--faults` takes, and the faults that each name stands for. */
const FAULT_NAMES: Record<string, Fault[]> = {
  ...Object.fromEntries(FAULTS.map((fault) => [fault, [fault]])),
  none: [],
};

/** No process dies unprepared in these, and the backend loses nothing. */
const GENTLE_FAULTS: readonly Fault[] = ['deploy', 'slow-link'];

/** A cycle takes longer as the store fills, since a crash and a failover reload all of it. */
const MAX_CYCLES = 20;

/** The run holds every key's replies in memory. */
const MAX_KEYS = 1_000_000;

export interface Settings {
  readonly mode: Mode;
  readonly keys: number;
  readonly seed: number;
  readonly faults: readonly Fault[];
  readonly sabotage: Sabotage | undefined;
}

export const USAGE = `Usage: npm run chaos -- [options]
  --mode <name>      ${EVERY_SERVER.join(', ')}. With steps- or transaction- before
                     it, that work on the store; steps or transaction alone, on every store.
                     Default: each in turn.
  --keys <number>    The least number of keys. Default: ${SIZES.plain.keys}, or ${SIZES.transaction.keys} in transactions.
  --seed <number>    Repeats the keys and faults of an earlier run. Default: a random one.
  --faults <names>   Some of these, with commas between them, or none. Default: all.
                     ${FAULTS.join(', ')}
  --sabotage <name>  ${Object.keys(SABOTAGES).join(', ')}. Breaks the backend in that way.
  --help`;

/** Every fault that a mode can have. */
export function faultsOf(mode: Mode): Fault[] {
  const { server } = MODES[mode];
  if (server === 'sqlite') return ['kill', 'pause', 'deploy', 'busy-file', 'handover'];
  return FAULTS.filter((it) =>
    it === 'failover' ? FAILS_OVER.includes(server) : it !== 'busy-file',
  );
}

/** Three servers that copy every write share the machine with the apps, and answer this much later. */
export const slownessOf = ({ mode }: Pick<Settings, 'mode'>): number =>
  MODES[mode].server === 'mongodb' ? 4 : 1;

/** Far below the defaults, so that a short fault outlasts them. */
export function timesOf(settings: Pick<Settings, 'mode'>): Times {
  const slowness = slownessOf(settings);
  return {
    leaseMs: 800 * slowness,
    storeTimeoutMs: 500 * slowness,
    recoveryIntervalMs: 250 * slowness,
  };
}

export function allowsUnknown({ faults }: Settings): boolean {
  return faults.some((fault) => !GENTLE_FAULTS.includes(fault));
}

export function cyclesOf({ mode, keys }: Settings): number {
  return Math.min(Math.ceil(keys / MODES[mode].keysPerCycle), MAX_CYCLES);
}

/** Several times what a busy two-core machine needs. */
export function timeLimitMs({ mode, keys }: Settings): number {
  return 240_000 * (1 + Math.ceil(keys / MODES[mode].keysPerCycle));
}

function nameIn<Names extends object>(names: Names, flag: string, typed: string): keyof Names {
  const name = typed.trim().toLowerCase();
  if (Object.hasOwn(names, name)) return name as keyof Names;
  const choices = Object.keys(names).join(', ');
  throw new Error(`${flag} must be one of ${choices}, but is ${JSON.stringify(typed)}.`);
}

function wholeNumber(flag: string, typed: string, min: number, max: number): number {
  const digits = typed.trim().replaceAll(/[,_](?=\d{3}(?!\d))/g, '');
  if (/^\d+$/.test(digits) && +digits >= min && +digits <= max) return +digits;
  throw new Error(
    `${flag} must be a whole number from ${min} to ${max}, but is ${JSON.stringify(typed)}.`,
  );
}

/** The runs that a command line asks for. */
export function parseRuns(args: string[]): Settings[] | 'help' {
  const text = { type: 'string' } as const;
  const { values } = parseArgs({
    args,
    options: {
      mode: text,
      keys: text,
      seed: text,
      faults: text,
      sabotage: text,
      help: { type: 'boolean' },
    },
  });
  if (values.help) return 'help';
  const { mode, keys, seed = String(randomInt(2 ** 32)), sabotage } = values;
  const modes = mode === undefined ? EVERY_MODE : MODE_NAMES[nameIn(MODE_NAMES, '--mode', mode)]!;
  const asked =
    values.faults
      ?.split(',')
      .flatMap((name) => FAULT_NAMES[nameIn(FAULT_NAMES, '--faults', name)]!) ?? FAULTS;
  const runs = modes.map((each) => ({
    mode: each,
    keys: wholeNumber('--keys', keys ?? String(MODES[each].keys), 1, MAX_KEYS),
    seed: wholeNumber('--seed', seed, 0, Number.MAX_SAFE_INTEGER),
    faults: faultsOf(each).filter((fault) => asked.includes(fault)),
    sabotage: sabotage === undefined ? undefined : nameIn(SABOTAGES, '--sabotage', sabotage),
  }));
  // A mode that has none of the faults asked for would pass without having been tried.
  const possible = runs.filter(({ faults }) => faults.length > 0 || asked.length === 0);
  if (possible.length > 0) return possible;
  throw new Error(
    `--mode ${modes[0]} has none of those faults. It has ${faultsOf(modes[0]!).join(', ')}.`,
  );
}
