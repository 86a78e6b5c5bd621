import { APP_ROWS } from '../test/faults/app-rows.js';
import type { Times, Work } from './protocol.js';
import type { Sabotage } from './sabotage.js';
import { SERVERS, type ServerName } from './servers.js';

export const EVERY_SERVER = Object.keys(SERVERS) as ServerName[];
export const HAS_TRANSACTIONS = EVERY_SERVER.filter((it) => SERVERS[it].drivers[0]! in APP_ROWS);
const FAILS_OVER: ServerName[] = ['redis', 'mongodb'];

/** The default number of keys for each kind of work. A cycle of faults has four kills. */
export const SIZES = {
  plain: { keys: 100_000, keysPerCycle: 10_000 },
  transaction: { keys: 20_000, keysPerCycle: 1500 },
  steps: { keys: 100_000, keysPerCycle: 10_000 },
};

/** Such as `redis`, `steps-redis` or `transaction-postgres`. */
export type Mode = ServerName | `${Exclude<Work, 'plain'>}-${ServerName}`;

interface ModeSettings {
  readonly server: ServerName;
  readonly work: Work;
  readonly keys: number;
  readonly keysPerCycle: number;
}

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

export const FAULTS = [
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

/** No process dies unprepared in these, and the backend loses nothing. */
const GENTLE_FAULTS: readonly Fault[] = ['deploy', 'slow-link'];

/** A cycle takes longer as the store fills, since a crash and a failover reload all of it. */
const MAX_CYCLES = 20;

export interface Settings {
  readonly mode: Mode;
  readonly keys: number;
  readonly seed: number;
  readonly faults: readonly Fault[];
  readonly sabotage: Sabotage | undefined;
}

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

/** The first three are far below the defaults, so that a short fault outlasts them. */
export function timesOf(settings: Pick<Settings, 'mode'>): Times {
  const slowness = slownessOf(settings);
  return {
    leaseMs: 800 * slowness,
    storeTimeoutMs: 500 * slowness,
    recoveryIntervalMs: 250 * slowness,
    // Room for a slow link, and then for the longest work in each of a shutdown's waits.
    shutdownTimeoutMs: 25_000 * slowness,
  };
}

export function allowsUnknown({ faults }: Settings): boolean {
  return faults.some((fault) => !GENTLE_FAULTS.includes(fault));
}

export function cyclesOf({ mode, keys }: Settings): number {
  return Math.min(Math.ceil(keys / MODES[mode].keysPerCycle), MAX_CYCLES);
}

/** At least twice what a two-core machine needs. */
export function timeLimitMs({ mode, keys }: Settings): number {
  const cycles = (slownessOf({ mode }) * keys) / MODES[mode].keysPerCycle;
  return 240_000 * (1 + Math.ceil(cycles));
}
