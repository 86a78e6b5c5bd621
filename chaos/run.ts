import { once, setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../test/support/eventually.js';
import type { Life } from './audit-processes.js';
import { audit, type Evidence, type Findings } from './audit.js';
import { Clients } from './clients.js';
import { Faults } from './faults.js';
import { OperatorApi, settleUnknown } from './operator.js';
import { type Inspection } from './protocol.js';
import { allowsUnknown, MODES, timeLimitMs, timesOf, type Settings } from './settings.js';
import { buildStage, type Stage } from './stage.js';
import type { Tally } from './tally.js';

const INSPECT_BATCH = 250;
const HEAP_SAMPLES = 20;
/** A collection stops an app for a moment, so a short run takes fewer samples. */
const MIN_KEYS_PER_SAMPLE = 500;

export interface Report extends Findings {
  readonly keys: number;
  readonly effects: number;
  readonly requests: Tally;
  readonly faults: Tally;
  readonly lives: readonly Life[];
  readonly settledByOperator: number;
  /** Set for checkouts in steps. */
  readonly steps: { readonly abandoned: number; readonly doubts: Tally } | undefined;
}

/** One run of one mode. However it ends, it leaves no process and no file behind. */
export async function runChaos(
  settings: Settings,
  interrupted: AbortSignal,
  log: (line: string) => void,
): Promise<Report> {
  const stop = new AbortController();
  const signal = AbortSignal.any([stop.signal, interrupted]);
  setMaxListeners(0, signal);
  const limitMs = timeLimitMs(settings);
  const overdue = new Error(`The run did not end within ${Math.round(limitMs / 1000)} s.`);
  const timer = setTimeout(() => stop.abort(overdue), limitMs);
  const teardown: (() => Promise<unknown>)[] = [];
  try {
    const stage = await buildStage(settings, teardown, (crash) => stop.abort(crash));
    signal.throwIfAborted();
    const stopped = once(signal, 'abort').then(() => Promise.reject(signal.reason));
    return await Promise.race([stopped, play(stage, settings, signal, log)]);
  } catch (error) {
    throw signal.aborted ? signal.reason : error;
  } finally {
    clearTimeout(timer);
    stop.abort();
    for (const step of teardown.reverse()) await step();
  }
}

async function play(
  stage: Stage,
  settings: Settings,
  signal: AbortSignal,
  log: (line: string) => void,
): Promise<Report> {
  await Promise.all(stage.apps.map((app) => app.start()));
  log(`${stage.apps.length} app processes are up, on ${stage.server.url}`);
  const { work } = MODES[settings.mode];
  const clients = new Clients(stage.apps, settings, signal);
  const faults = new Faults(stage, clients, settings, signal);

  const keysPerSample = Math.max(Math.floor(settings.keys / HEAP_SAMPLES), MIN_KEYS_PER_SAMPLE);
  const sampleHeaps = (keysSent: number): void => {
    if (keysSent % keysPerSample === 0) for (const app of stage.apps) app.measureHeap();
  };
  // Where no key may end as unknown, an operator would hide those that do.
  const hasOperator = work === 'plain' && allowsUnknown(settings);

  let faultsAreOver = false;
  const faultsAreDue = (): boolean => !faultsAreOver && !signal.aborted;
  const [settledByOperator] = await Promise.all([
    hasOperator ? settleUnknown(stage.apps, stage.ledger, settings.seed, faultsAreDue) : 0,
    clients.run(faultsAreDue, sampleHeaps),
    faults
      .run((done, total) => log(`cycle ${done} of ${total}, ${clients.payments.length} keys`))
      .finally(() => (faultsAreOver = true)),
  ]);
  await clients.drain();

  const { payments } = clients;
  const keys = payments.map(({ key }) => key);
  const finalState = await readFinalState(new OperatorApi(stage.apps[1]!), keys, settings);
  // Only now, so that no retry finishes what the background should have.
  const finished = payments.filter(({ key }) => finalState.records.get(key)!.state === 'finished');
  const unanswered = work === 'steps' ? await clients.retryLate(finished) : new Set<string>();
  const { begun, doubts } = stage.providers;
  const effects = await stage.ledger();
  const lives = stage.apps.flatMap((app) => app.lives);
  return {
    ...audit({
      work,
      allowsUnknown: allowsUnknown(settings),
      lives,
      payments,
      effects,
      begun,
      unanswered,
      ...finalState,
    }),
    keys: keys.length,
    effects: effects.length,
    requests: clients.outcomes,
    faults: faults.made,
    lives,
    settledByOperator,
    steps: work === 'steps' ? { abandoned: clients.abandoned.size, doubts } : undefined,
  };
}

/**
 * Leases of dead owners still run out, saves that an outage held up still land, and the background
 * still finishes checkouts. So the keys that have not ended are read again, until the records and
 * the list agree or the tries are spent.
 */
async function readFinalState(
  api: OperatorApi,
  keys: string[],
  settings: Settings,
): Promise<Pick<Evidence, 'records' | 'listed'>> {
  const { work } = MODES[settings.mode];
  const records = new Map<string, Inspection>();
  let listed = new Set<string>();
  let open = keys;
  for (let tries = 0; tries < 20; tries++) {
    await sleep(timesOf(settings).leaseMs);
    for (let at = 0; at < open.length; at += INSPECT_BATCH) {
      const batch = open.slice(at, at + INSPECT_BATCH);
      const found = await eventually(() => api.inspect(batch));
      batch.forEach((key, index) => records.set(key, found[index]!));
    }
    listed = new Set((await eventually(() => api.listUnknown())).map(({ key }) => key));
    open = keys.filter((key) => {
      const { state } = records.get(key)!;
      if (work === 'steps' && state === 'unknown') return true;
      return state === 'in-progress' || (state === 'unknown') !== listed.has(key);
    });
    if (open.length === 0) break;
  }
  return { records, listed };
}
