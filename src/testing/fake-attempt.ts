import { CALL_METHOD, type MethodCall } from '../core/attempt.js';
import { deriveKey, nameRecord } from '../core/format/identity.js';
import { resultOf } from '../core/format/result.js';
import { asType, type Class } from '../core/format/typed.js';
import { checkStep, stepContext } from '../core/steps/step-options.js';
import type { StepFunction, StepOptions, StepWork } from '../core/steps/step-options.js';
import type { Attempt, DefaultTransaction } from '../nest/attempt.js';
import { lastOf } from '../nest/framework.js';
import { loadHiddenFields } from '../nest/hidden-fields.js';

export interface FakeAttempt<Tx = DefaultTransaction> extends Attempt<Tx> {
  /** Whether the handler, or one of its steps, called `allowRetry()`. */
  readonly retryAllowed: boolean;
  /** The names of the steps whose work was run, in that order. */
  readonly stepsRun: readonly string[];
  /** Every value that was given to `note()`. */
  readonly notes: readonly unknown[];
}

export type FakeAttemptOptions<Tx> = Partial<
  Pick<Attempt<Tx>, 'key' | 'recovering' | 'ageMs' | 'signal' | 'tx'>
> & {
  /** By name, the steps that an earlier attempt has saved. An `Error` among them is thrown. */
  steps?: Record<string, unknown>;
};

async function storedForm(value: unknown, type?: Class): Promise<unknown> {
  const hides = await loadHiddenFields();
  const result = resultOf('value', value, hides);
  return asType(result.kind === 'not-kept' ? value : result.copy(), type, hides);
}

/** An attempt for calling a handler directly in a unit test. Equal keys derive equal keys. */
export function fakeAttempt<Tx = DefaultTransaction>(
  given: FakeAttemptOptions<Tx> = {},
): FakeAttempt<Tx> {
  const { key = 'test-key', recovering = false, ageMs = 0, steps: saved = {} } = given;
  const { signal = new AbortController().signal } = given;
  const { id } = nameRecord({ kind: 'service', operation: '', scope: 'test', key, route: '' });
  const allowRetry = (): void => void (attempt.retryAllowed = true);
  const reached = new Set<string>();

  async function step(name: string, work: StepWork, options: StepOptions = {}): Promise<unknown> {
    checkStep(reached, name, work, options);
    if (Object.hasOwn(saved, name)) {
      if (saved[name] instanceof Error) throw saved[name];
      return storedForm(saved[name], options.type);
    }
    attempt.stepsRun.push(name);
    const tx = options.transaction ? (given.tx ?? {}) : undefined;
    try {
      const context = stepContext({ key: deriveKey(id, name), signal, allowRetry }, tx);
      return await storedForm(await lastOf(work(context)), options.type);
    } catch (error) {
      if (options.onUnknown !== 'skip') throw error;
    }
  }

  const attempt = {
    key,
    recovering,
    ageMs,
    signal,
    tx: given.tx as Tx,
    retryAllowed: false,
    stepsRun: [] as string[],
    notes: [] as unknown[],
    allowRetry,
    deriveKey: (label: string): string => deriveKey(id, label),
    step: step as StepFunction<Tx>,
    note: async (value: unknown): Promise<void> => void attempt.notes.push(value),
    [CALL_METHOD]: async ({ invoke, args, type }: MethodCall): Promise<unknown> =>
      storedForm(await lastOf(invoke((await storedForm(args)) as unknown[])), type),
  };
  return attempt;
}
