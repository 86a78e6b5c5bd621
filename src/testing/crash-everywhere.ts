import { CALL_METHOD, type Attempt as AnyAttempt, type MethodCall } from '../core/attempt.js';
import type { Work } from '../core/attempt-controller.js';
import type { IdempotencyBackend } from '../core/backend.js';
import { Call } from '../core/call.js';
import { MAX_TIMER_MS } from '../core/clock.js';
import { messageOf } from '../core/events.js';
import { fingerprint } from '../core/format/fingerprint.js';
import type { StoredForm } from '../core/format/stored-form.js';
import { Found } from '../core/operator/found.js';
import { reportOn } from '../core/operator/report.js';
import { settleStep } from '../core/operator/settlement.js';
import { show } from '../core/option-checks.js';
import { DEFAULT_LIMITS, DEFAULT_POLICY } from '../core/policy.js';
import { Runtime } from '../core/runtime.js';
import { serve } from '../core/serve.js';
import { Recovery, type Lapsed } from '../core/steps/recovery.js';
import type { Settled } from '../core/steps/step-options.js';
import type { Attempt, DefaultTransaction } from '../nest/attempt.js';
import { nestFramework } from '../nest/framework.js';
import { loadHiddenFields } from '../nest/hidden-fields.js';
import { ServiceCall } from '../nest/service-call.js';
import { Mortal } from './mortal.js';
import { TestBackend, type TestBackendOptions } from './test-backend.js';

/** By a step's name, what a person would find at its provider: the result, or `undefined` for no effect. */
export type Findings = Record<string, (step: { key: string }) => unknown>;

/** Runs work in steps until it dies, has it resumed, and gives what a later retry gets. */
export type CrashingRun = <T, Tx = DefaultTransaction>(
  work: (attempt: Attempt<Tx>) => T,
  options?: { operator?: Findings },
) => Promise<StoredForm<Settled<T>>>;

const POLICY = { ...DEFAULT_POLICY, steps: true };
/** A process that has died must not wake up for a timeout. */
const LIMITS = { ...DEFAULT_LIMITS, storeTimeoutMs: MAX_TIMER_MS };
const SUBJECT = { kind: 'service', operation: '', scope: 'test', key: 'k', route: '' } as const;
/** Work that still fails after this many resumptions is taken to fail for ever. */
const MAX_RESUMPTIONS = 10;

/** One run of a test, in which a second process goes on where the first has died. */
class Trial {
  /** Why the record was left to an operator, if it was. */
  obstacle: string | undefined;
  wasRun = false;
  private readonly backend: TestBackend;
  private readonly methods: Recovery['methods'] = new Map();
  private readonly call = (): Call => new Call(SUBJECT, POLICY, fingerprint(undefined));

  constructor(
    readonly first: Mortal,
    options: TestBackendOptions | undefined,
  ) {
    this.backend = new TestBackend(options);
  }

  async run(work: Work, findings: Findings = {}): Promise<unknown> {
    if (this.wasRun) throw new Error('crashEverywhere(): call run() once in each test.');
    this.wasRun = true;
    const framework = nestFramework(await loadHiddenFields());
    const start = (backend: IdempotencyBackend): Runtime =>
      new Runtime(backend, LIMITS, framework, { warn: () => undefined, error: () => undefined });
    const [mortal, survivor] = [start(this.first.viewOf(this.backend)), start(this.backend)];
    const way = new ServiceCall((attempt) => work(this.noting(attempt)), framework.hides);
    const send = (runtime: Runtime): Promise<unknown> => serve(runtime, this.call(), way);
    try {
      await Promise.race([this.first.died, send(mortal).catch(() => undefined)]);
      mortal.stopped = true;
      await this.resume(survivor, () => send(survivor), findings);
      return await send(survivor);
    } finally {
      await survivor.stop();
    }
  }

  /** Finishes the work as an app would: by background recovery where it applies, else by retries. */
  private async resume(
    runtime: Runtime,
    retry: () => Promise<unknown>,
    findings: Findings,
  ): Promise<void> {
    const recovery = new Recovery(runtime, POLICY);
    const { id } = this.call();
    for (let count = 0; count < MAX_RESUMPTIONS; count++) {
      // The lease runs out, and then the time for which a call may still reach a provider.
      this.backend.advance(2 * POLICY.leaseMs + 1000);
      const record = await this.backend.read(id);
      if (record?.result) return;
      const found = record && new Found(runtime.keyring, record, id);
      const waitsFor = found?.journal.steps.size ? found.journal.waitsFor(record!.ageMs) : 'retry';
      if (waitsFor === 'operator') {
        if (await this.settle(runtime, found!, findings)) continue;
        return;
      }
      for (const [name, method] of this.methods) recovery.methods.set(name, method);
      if (waitsFor === 'recovery') await recovery.resume(found as Lapsed);
      else await retry().catch(() => undefined);
    }
  }

  /** Acts as the operator. False if the test has not said what one would find. */
  private async settle(runtime: Runtime, found: Found, findings: Findings): Promise<boolean> {
    const { steps = [], error, deriveKey } = reportOn(found);
    const step = steps.find(({ state }) => state === 'in-doubt')?.name;
    if (step === undefined || !Object.hasOwn(findings, step)) {
      this.obstacle = step
        ? `The step ${show(step)} is in doubt. Give it onUnknown or lookup, or name it in the option operator of run().`
        : error;
      return false;
    }
    const value = await findings[step]!({ key: deriveKey(step) });
    const resolution = value === undefined ? { step, free: true as const } : { step, value };
    const settlement = settleStep(runtime, found, resolution);
    return 'write' in settlement && settlement.write();
  }

  /** No Nest app is there to find the `@Resumable()` method, so it is noted as it is called. */
  private noting(attempt: AnyAttempt): AnyAttempt {
    const callMethod = (call: MethodCall): unknown => {
      this.methods.set(call.name, call.repeat);
      return Reflect.get(attempt, CALL_METHOD).call(attempt, call);
    };
    return new Proxy(attempt, {
      get: (_, name): unknown => (name === CALL_METHOD ? callMethod : Reflect.get(attempt, name)),
    });
  }
}

/**
 * Calls `test` once without a crash, and then once for each point at which work in steps could die.
 * The test makes its fakes, passes the work to `run`, and counts the effects. Resolves to the number
 * of points.
 */
export async function crashEverywhere(
  test: (run: CrashingRun) => unknown,
  options?: TestBackendOptions,
): Promise<number> {
  // First without a crash, so that a plain bug is not blamed on one.
  const points = (await tryOnce(new Trial(new Mortal(Infinity), options), test)).first.pointsPassed;
  for (let point = 0; point < points; point++)
    await tryOnce(new Trial(new Mortal(point), options), test);
  return points;
}

async function tryOnce(trial: Trial, test: (run: CrashingRun) => unknown): Promise<Trial> {
  const run = (work: Work, options?: { operator?: Findings }): unknown =>
    trial.run(work, options?.operator);
  try {
    await test(run as CrashingRun);
  } catch (cause) {
    const { place, point } = trial.first;
    const when = place ? `With a crash at point ${point + 1}, ${place}` : 'Without a crash';
    const isRefusal =
      (cause as { code?: string } | undefined)?.code === 'IDEMPOTENCY_OUTCOME_UNKNOWN';
    throw new Error(`${when}: ${(isRefusal && trial.obstacle) || messageOf(cause)}`, { cause });
  }
  if (!trial.wasRun) throw new Error('crashEverywhere(): the test must await run(work).');
  return trial;
}
