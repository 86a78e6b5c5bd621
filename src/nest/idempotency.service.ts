import { Inject, Injectable, type HttpException } from '@nestjs/common';
import { isObservable, lastValueFrom, type Observable } from 'rxjs';
import type { Attempt as AttemptOf } from '../core/attempt.js';
import { pauseAfter } from '../core/end-of-turn.js';
import type { Outcome } from '../core/engine.js';
import type { IdempotencyEvent, IdempotencyEventType, Listener } from '../core/events.js';
import { fingerprintAndSize, type Fingerprinted } from '../core/format/fingerprint.js';
import { checkOptions, show } from '../core/option-checks.js';
import type { Ownership } from '../core/ownership.js';
import type { Encoded } from '../core/format/result.js';
import { decodeValue, type StoredForm } from '../core/format/stored-form.js';
import type { Attempt, DefaultTransaction } from './attempt.js';
import {
  exceptionFor,
  IdempotencyKeyMissingException,
  notCommitted,
  payloadError,
} from './exceptions.js';
import { Execution } from './execution.js';
import { IdempotencyContext } from './idempotency.context.js';
import { keyFrom } from './key.js';
import {
  OperatorDesk,
  type ListOptions,
  type RecordPage,
  type RecordRef,
  type RecordReport,
  type Resolution,
} from './operator-desk.js';
import { CALL_CHECKS, override, type IdempotentCall } from './options.js';
import { endingOfError, resultOf, savedError } from './value-result.js';

export type BeginOutcome<Response = unknown> =
  | { kind: 'run'; attempt: Attempt<never> }
  | { kind: 'replay'; response: StoredForm<Response> }
  | { kind: 'error'; error: HttpException }
  | { kind: 'wait' | 'conflict' | 'unknown' | 'not-kept' };

type Settled<T> = Awaited<T> extends Observable<infer Last> ? Last : Awaited<T>;

async function lastOf(returned: unknown): Promise<unknown> {
  const value = await returned;
  return isObservable(value) ? lastValueFrom(value, { defaultValue: undefined }) : value;
}

function replayOf<Response>(
  result: Encoded,
): { kind: 'replay'; response: StoredForm<Response> } | { kind: 'error'; error: HttpException } {
  return result.kind === 'error'
    ? { kind: 'error', error: savedError(result) }
    : { kind: 'replay', response: decodeValue(result.text) as StoredForm<Response> };
}

@Injectable()
export class IdempotencyService {
  private readonly begun = new WeakMap<AttemptOf, Ownership | 'ended'>();
  private readonly desk: OperatorDesk;

  constructor(@Inject(IdempotencyContext) private readonly context: IdempotencyContext) {
    this.desk = new OperatorDesk(context.engine.runtime);
  }

  /** Runs `work` at most once for the call's key. Every caller gets the stored form of its result. */
  async run<T, Tx = DefaultTransaction>(
    call: IdempotentCall,
    work: (attempt: Attempt<Tx>) => T,
  ): Promise<StoredForm<Settled<T>>> {
    if (typeof work !== 'function') {
      throw new TypeError('IdempotencyService.run() takes the work as a function: () => doIt().');
    }
    const outcome = await this.claim('IdempotencyService.run()', call);
    if (outcome.kind === 'replay') {
      const saved = replayOf<Settled<T>>(outcome.result as Encoded);
      if (saved.kind === 'error') throw saved.error;
      return saved.response;
    }
    if (outcome.kind !== 'run') throw exceptionFor(outcome);

    const execution = new Execution(outcome.ownership);
    let value: unknown;
    try {
      value = await execution.enter((attempt) => lastOf(work(attempt as Attempt<Tx>)));
    } catch (error) {
      await execution.conclude(endingOfError(error));
      throw error;
    }
    const result = resultOf('value', value);
    if (!(await execution.conclude({ kind: 'result', result }))) throw notCommitted();
    return (result.kind === 'value' ? result.copy() : value) as StoredForm<Settled<T>>;
  }

  /** The first step of `run`, by hand. After `kind: 'run'`, call `finish` or `release`. */
  async begin<Response = unknown>(
    call: Omit<IdempotentCall, 'transaction'>,
  ): Promise<BeginOutcome<Response>> {
    if ((call as IdempotentCall | undefined)?.transaction) {
      throw new TypeError('IdempotencyService.begin() cannot hold a transaction open. Use run().');
    }
    const outcome = await this.claim('IdempotencyService.begin()', call);
    switch (outcome.kind) {
      case 'run':
        this.begun.set(outcome.ownership.attempt, outcome.ownership);
        return { kind: 'run', attempt: outcome.ownership.attempt as Attempt<never> };
      case 'replay':
        return replayOf<Response>(outcome.result as Encoded);
      case 'unavailable':
      case 'unreadable':
        throw exceptionFor(outcome);
      default:
        return { kind: outcome.kind };
    }
  }

  /** Saves the response of an attempt from `begin`. Does nothing if the attempt has ended. */
  async finish(attempt: AttemptOf, response?: unknown): Promise<void> {
    await this.end(attempt)?.finish(resultOf('value', response));
  }

  /** Frees the key of an attempt that had no effect. Does nothing if the attempt has ended. */
  async release(attempt: AttemptOf): Promise<void> {
    await this.end(attempt)?.release();
  }

  /** Describes the live record of a key, if there is one. */
  inspect(record: RecordRef): Promise<RecordReport | undefined> {
    return this.desk.inspect(record);
  }

  /** A page of the records whose outcome nobody knows. */
  listUnknown(options: ListOptions = {}): Promise<RecordPage> {
    return this.desk.listUnknown(options);
  }

  /** Settles a record that is unknown or whose result was not kept, and revokes its owner. */
  resolve(record: RecordRef & { revision: string }, resolution: Resolution): Promise<void> {
    return this.desk.resolve(record, resolution);
  }

  /** Listens for one type of event, or for all with `'*'`. Returns a function that stops it. */
  on<Type extends IdempotencyEventType>(
    type: Type | '*',
    listener: (event: IdempotencyEvent<Type>) => unknown,
  ): () => void {
    return this.context.engine.runtime.events.on(type, listener as Listener);
  }

  private claim(where: string, call: IdempotentCall): Promise<Outcome> {
    checkOptions(where, call, CALL_CHECKS);
    const { scope } = call;
    if (typeof scope !== 'string' || scope.trim() === '') {
      throw new TypeError(
        `${where}: scope must name the operation, such as 'send-receipt', but is ${show(scope)}.`,
      );
    }
    const key = keyFrom(call.key);
    if (key === undefined) {
      throw new IdempotencyKeyMissingException(`The call in scope ${show(scope)} has no key.`);
    }
    if (call.transaction) this.context.checkTransactions(where);

    let content: Fingerprinted;
    try {
      content = fingerprintAndSize(call.payload);
    } catch (error) {
      throw payloadError(error);
    }
    const subject = { kind: 'service', operation: '', scope, key, route: '' } as const;
    const { engine, policy } = this.context;
    const outcome = engine.begin(subject, content.digest, override(policy, call));
    return pauseAfter(content.bytes)?.then(() => outcome) ?? outcome;
  }

  private end(attempt: AttemptOf): Ownership | undefined {
    const ownership = this.begun.get(attempt);
    if (!ownership)
      throw new TypeError('finish() and release() take the attempt that begin() gave.');
    this.begun.set(attempt, 'ended');
    return ownership === 'ended' ? undefined : ownership;
  }
}
