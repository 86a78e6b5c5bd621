import { Inject, Injectable, type HttpException } from '@nestjs/common';
import type { Attempt as AttemptOf } from '../core/attempt.js';
import type { AttemptController, Work } from '../core/attempt-controller.js';
import { Call } from '../core/call.js';
import { FAILURE } from '../core/ending.js';
import type { IdempotencyEvent, IdempotencyEventType, Listener } from '../core/events.js';
import { resultOf, type Encoded } from '../core/format/result.js';
import { decodeValue, type StoredForm } from '../core/format/stored-form.js';
import { asType, type Class, type Typed } from '../core/format/typed.js';
import type { ListOptions, RecordPage } from '../core/operator/listing.js';
import { Operator, type Lifetime, type Resolution } from '../core/operator/operator.js';
import type { IdRef, RecordRef, RevisionRef } from '../core/operator/record-ref.js';
import type { RecordReport } from '../core/operator/report.js';
import type { Outcome } from '../core/operator/resolution.js';
import type { Stats, StatsOptions } from '../core/operator/stats.js';
import { checkOptions, show } from '../core/option-checks.js';
import { serve } from '../core/serve.js';
import type { Settled } from '../core/steps/step-options.js';
import type { Attempt, DefaultTransaction } from './attempt.js';
import { IdempotencyKeyMissingException, IdempotencyRecordChangedException } from './exceptions.js';
import { exceptionFor, kindOfError, payloadError } from './refusals.js';
import { errorFrom } from './framework.js';
import { IdempotencyContext } from './idempotency.context.js';
import { keyFrom } from './key.js';
import { CALL_CHECKS, checkScope, override, RUN_CHECKS, type IdempotentCall } from './options.js';
import { ServiceCall } from './service-call.js';

export type BeginOutcome<Response = unknown> =
  | { kind: 'run'; attempt: Attempt<never> }
  | { kind: 'replay'; response: StoredForm<Response> }
  | { kind: 'error'; error: HttpException }
  | { kind: 'wait' | 'conflict' | 'unknown' | 'not-kept' };

@Injectable()
export class IdempotencyService {
  private readonly begun = new WeakMap<AttemptOf, AttemptController | 'ended'>();

  constructor(
    @Inject(IdempotencyContext) private readonly context: IdempotencyContext,
    @Inject(Operator) private readonly operator: Operator,
  ) {}

  /** Runs `work` at most once for the call's key. Every caller gets the stored form of its result. */
  run<T, Tx = DefaultTransaction>(
    call: IdempotentCall & { type?: undefined },
    work: (attempt: Attempt<Tx>) => T,
  ): Promise<StoredForm<Settled<T>>>;
  /** Gives the result back as an instance of `type`, or as an array of them. */
  run<T, Instance extends object, Tx = DefaultTransaction>(
    call: IdempotentCall & { type: Class<Instance> },
    work: (attempt: Attempt<Tx>) => T,
  ): Promise<Typed<Settled<T>, Instance>>;
  async run(call: IdempotentCall & { type?: Class | undefined }, work: Work): Promise<unknown> {
    if (typeof work !== 'function') {
      throw new TypeError('IdempotencyService.run() takes the work as a function: () => doIt().');
    }
    const identified = this.identify('IdempotencyService.run()', call, RUN_CHECKS);
    const { runtime } = this.context;
    const { hides } = runtime.framework;
    return asType(await serve(runtime, identified, new ServiceCall(work, hides)), call.type, hides);
  }

  /** The first step of `run`, by hand. After `kind: 'run'`, call `finish`, `release` or `abandon`. */
  async begin<Response = unknown>(
    call: Omit<IdempotentCall, 'transaction'>,
  ): Promise<BeginOutcome<Response>> {
    if ((call as IdempotentCall | undefined)?.transaction) {
      throw new TypeError('IdempotencyService.begin() cannot hold a transaction open. Use run().');
    }
    const identified = this.identify('IdempotencyService.begin()', call);
    return serve<BeginOutcome<Response>>(this.context.runtime, identified, {
      run: (controller) => {
        this.begun.set(controller.attempt, controller);
        return { kind: 'run', attempt: controller.attempt as Attempt<never> };
      },
      replay: (saved) =>
        saved.kind === 'error'
          ? { kind: 'error', error: errorFrom(saved.text) }
          : {
              kind: 'replay',
              response: decodeValue((saved as Encoded).text) as StoredForm<Response>,
            },
      refuse: ({ kind, cause }) =>
        kind === 'wait' || kind === 'conflict' || kind === 'unknown' || kind === 'not-kept'
          ? { kind }
          : Promise.reject(exceptionFor({ kind, cause })),
      kindOf: kindOfError,
    });
  }

  /** Saves the response of an attempt from `begin`. Does nothing if the attempt has ended. */
  async finish(attempt: AttemptOf, response?: unknown): Promise<void> {
    const controller = this.end(attempt);
    // Read now, so that the caller cannot change it before it is saved.
    const result = resultOf('value', response, this.context.runtime.framework.hides);
    await controller?.enter(() => undefined);
    const objection = await controller?.end({ kind: 'success', result });
    if (objection) throw exceptionFor(objection);
  }

  /** Frees the key of an attempt that had no effect. Does nothing if the attempt has ended. */
  async release(attempt: AttemptOf): Promise<void> {
    await this.end(attempt)?.end(FAILURE);
  }

  /** Leaves the outcome of an attempt unknown, at once. Does nothing if the attempt has ended. */
  async abandon(attempt: AttemptOf, error?: unknown): Promise<void> {
    const controller = this.end(attempt);
    controller?.noteDoubt(error);
    await controller?.end(FAILURE);
  }

  /** Describes the live record of a key or an id, if there is one. */
  inspect(record: RecordRef | IdRef): Promise<RecordReport | undefined> {
    return this.operator.inspect(record);
  }

  /** A page of the records whose outcome nobody knows, and of transactions that need a look. */
  listUnknown(options: ListOptions = {}): Promise<RecordPage> {
    return this.operator.listUnknown(options);
  }

  /** Counts the records that `listUnknown` gives. Rejects if the backend is down. */
  stats(options?: StatsOptions): Promise<Stats> {
    return this.operator.stats(options);
  }

  /** Makes a finished record that matches any payload, unless the key has a record already. */
  import(record: RecordRef, outcome: Outcome, options?: Lifetime): Promise<'imported' | 'exists'> {
    return this.operator.import(record, outcome, options);
  }

  /** Settles, replaces or erases the record as you read it, or settles a step. Revokes its owner. */
  async resolve(record: RevisionRef, resolution: Resolution): Promise<void> {
    const obstacle = await this.operator.resolve(record, resolution);
    if (obstacle) throw new IdempotencyRecordChangedException(obstacle);
  }

  /** Runs the record's `@Resumable()` method now. Rejects if that leaves the record unfinished. */
  async resume(record: RecordRef | IdRef): Promise<void> {
    const obstacle = await this.operator.resume(record);
    if (obstacle) throw new IdempotencyRecordChangedException(obstacle);
  }

  /** Listens for one type of event, or for all with `'*'`. Returns a function that stops it. */
  on<Type extends IdempotencyEventType>(
    type: Type | '*',
    listener: (event: IdempotencyEvent<Type>) => unknown,
  ): () => void {
    return this.context.runtime.events.on(type, listener as Listener);
  }

  private identify(where: string, call: IdempotentCall, checks = CALL_CHECKS): Call {
    checkOptions(where, call, checks);
    const { scope } = call;
    checkScope(where, scope);
    const key = keyFrom(call.key);
    if (key === undefined) {
      throw new IdempotencyKeyMissingException(`The call in scope ${show(scope)} has no key.`);
    }
    const policy = override(this.context.policy, call);
    this.context.checkPolicy(where, policy);
    const subject = { kind: 'service', operation: '', scope, key, route: '' } as const;
    try {
      return new Call(subject, policy, this.context.runtime.pacing.fingerprint(call.payload));
    } catch (error) {
      throw payloadError(error);
    }
  }

  private end(attempt: AttemptOf): AttemptController | undefined {
    const controller = this.begun.get(attempt);
    if (!controller) {
      throw new TypeError('finish(), release() and abandon() take the attempt that begin() gave.');
    }
    this.begun.set(attempt, 'ended');
    return controller === 'ended' ? undefined : controller;
  }
}
