import type { MethodCall } from '../attempt.js';
import { messageOf } from '../events.js';
import { resultOf, type MethodResult } from '../format/result.js';
import { decodeValue, encodeAndCopy } from '../format/stored-form.js';
import { isPassing } from '../framework.js';
import { show } from '../option-checks.js';
import type { ErrorKind } from '../way-in.js';
import type { StepOwner } from './step-run.js';

const ONE_METHOD =
  'A call has at most one @Resumable() method, and all of its steps are inside it.';

/** The `@Resumable()` method of one run of the work: its first arguments, and how it ended. */
export class ResumableMethod {
  /** Set if the method ended in an earlier attempt, so that this one only has to answer. */
  readonly saved: MethodResult | undefined;
  /** Set once the method has returned, or has thrown a 4xx that could be final. */
  result: MethodResult | undefined;
  /** Set once the method has thrown. */
  thrown: ErrorKind | undefined;
  private state: 'not-called' | 'running' | 'ended' = 'not-called';

  constructor(private readonly owner: StepOwner) {
    this.saved = owner.grant.finished?.result;
  }

  checkInside(step: string): void {
    if (this.state === 'ended' || this.saved) throw new Error(`${step} cannot run. ${ONE_METHOD}`);
  }

  async call(call: MethodCall, hasSteps: boolean, stepsSettled: () => unknown): Promise<unknown> {
    const { name } = call;
    const { lastOf, declineOf, hides } = this.owner.grant.runtime.framework;
    if (this.state !== 'not-called' || hasSteps) {
      throw new Error(`@Resumable(${show(name)}) cannot run. ${ONE_METHOD}`);
    }
    if (this.saved) return this.replay(name, this.saved);
    const args = this.firstArguments(call);
    this.state = 'running';
    try {
      const value = await lastOf(call.invoke(args));
      const outcome = resultOf('value', value, hides);
      this.result = { kind: 'method', name, outcome };
      return outcome.kind === 'not-kept' ? value : outcome.copy();
    } catch (error) {
      this.thrown = this.owner.kindOf(error);
      const decline = declineOf(error);
      if (decline && !isPassing(decline.status)) {
        this.result = { kind: 'method', name, outcome: { kind: 'error', text: decline.text } };
      }
      throw error;
    } finally {
      await stepsSettled();
      this.state = 'ended';
    }
  }

  private replay(name: string, saved: MethodResult): unknown {
    const { errorFrom, exceptionFor } = this.owner.grant.runtime.framework;
    const { outcome } = saved;
    this.state = 'ended';
    if (saved.name !== name || outcome.kind === 'not-kept')
      throw exceptionFor({ kind: 'not-kept' });
    this.result = saved;
    if (outcome.kind === 'error') throw errorFrom(outcome.text);
    return decodeValue(outcome.text);
  }

  /** New arguments are stored together with the start of the first step. */
  private firstArguments({ name, args, attemptAt }: MethodCall): unknown[] {
    const { grant, writer } = this.owner;
    const { journal, runtime, call } = grant;
    if (journal.method?.name === name && journal.steps.size > 0) {
      return decodeValue(journal.method.text) as unknown[];
    }
    const { ttlMs, leaseMs, maxRunMs, maxResponseBytes, origin } = call.policy;
    try {
      const { text, copy } = encodeAndCopy(args, runtime.framework.hides);
      if (!journal.hasRoomFor(text, maxResponseBytes)) throw new Error('exceeds maxResponseBytes');
      const policy = { ttlMs, leaseMs, maxRunMs, maxResponseBytes, origin };
      writer.hold({ type: 'method', name, attemptAt, policy, text });
      return copy() as unknown[];
    } catch (cause) {
      throw new TypeError(
        `@Resumable(${show(name)}) stores its arguments, but their list ${messageOf(cause)}. Pass ids and plain data.`,
        { cause },
      );
    }
  }
}
