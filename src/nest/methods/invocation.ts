import type { Attempt } from '../../core/attempt.js';
import { clock, sleep } from '../../core/clock.js';
import { idOf, nameFrom, type Subject } from '../../core/format/identity.js';
import { IdempotencyStoreUnavailableException, type IdempotencyErrorCode } from '../exceptions.js';
import { lastOf } from '../framework.js';
import type { IdempotencyContext } from '../idempotency.context.js';
import type { IdempotencyService } from '../idempotency.service.js';
import { isNack, listenerKindOf, type AfterError, type Nack } from '../internals/listeners.js';
import { HeldEvents, SHUTDOWN, type HeldEvent } from '../messages/held-events.js';
import { sizeOf } from '../messages/sizes.js';
import type { IdempotentCall } from '../options.js';
import { wasTurnedAway } from '../service-call.js';
import { callOf, type GuardedMethod } from './guarded-method.js';
import { isPassingRefusal, noteHopeless, REDELIVERY_PAUSE_MS } from './redelivery.js';

const LISTENER_HOLD_MS: Record<AfterError, number> = {
  lost: 3_600_000,
  // RabbitMQ closes a channel that keeps a message for 30 minutes.
  'requeued-at-once': 900_000,
  'settled-by-the-app': 900_000,
};
const FIRST_PAUSE_MS = 25;
const LONGEST_PAUSE_MS = 1000;

const SKIPPED: readonly IdempotencyErrorCode[] = [
  'IDEMPOTENCY_IN_PROGRESS',
  'IDEMPOTENCY_RESPONSE_NOT_KEPT',
];
/** After these refusals, the work has run or may have. */
const NOT_DROPPED: readonly IdempotencyErrorCode[] = [...SKIPPED, 'IDEMPOTENCY_OUTCOME_UNKNOWN'];

export interface InvocationHost {
  readonly context: IdempotencyContext;
  readonly service: IdempotencyService;
  readonly isClosed: boolean;
}

/** One call of a method under `@IdempotentMethod()`, with all of its tries. */
export class Invocation implements HeldEvent {
  private readonly startedAt = clock.now();
  /** Missing if the app's key, payload or caller function threw. */
  private call: IdempotentCall | undefined;
  private held: HeldEvents | undefined;
  /** Once the work has started, the record tells what became of the call. */
  private hasStarted = false;
  private isReported = false;
  private nack: Nack | undefined;

  constructor(
    private readonly host: InvocationHost,
    private readonly method: GuardedMethod,
    private readonly instance: object,
    private readonly args: unknown[],
  ) {}

  async result(): Promise<unknown> {
    try {
      this.call = callOf(this.method, this.instance, this.args);
      return await this.runOrHold(this.call);
    } catch (error) {
      if (!this.call) noteHopeless(error);
      if (!wasTurnedAway(error) || !NOT_DROPPED.includes(error.code)) this.reportDropped(error);
      const isRequeuedAtOnce = this.nack?.requeue ?? this.listener === 'requeued-at-once';
      if (isRequeuedAtOnce) await sleep(REDELIVERY_PAUSE_MS);
      if (this.nack) return this.nack;
      throw error;
    } finally {
      this.held?.delete(this);
    }
  }

  abandon(): void {
    this.reportDropped(SHUTDOWN);
  }

  private get listener(): AfterError | undefined {
    return listenerKindOf(Object.getPrototypeOf(this.instance), this.method.name);
  }

  private get subject(): Subject {
    const { scope } = this.call ?? this.method.options;
    const key = nameFrom(this.call?.key) ?? '';
    return { kind: 'service', operation: '', scope, key, route: '' };
  }

  private get holdMs(): number {
    const { listener } = this;
    const { holdMs = listener ? LISTENER_HOLD_MS[listener] : 0 } = this.method.options;
    const { ttlMs = this.host.context.policy.ttlMs } = this.method.options;
    // A call that outwaited the record of its duplicate would run the work again.
    return Math.min(holdMs, ttlMs / 2);
  }

  private async runOrHold(call: IdempotentCall): Promise<unknown> {
    const skips = this.method.options.onDuplicate === 'skip';
    for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
      try {
        return await this.host.service.run(call, (attempt) => this.work(attempt));
      } catch (error) {
        if (skips && wasTurnedAway(error) && SKIPPED.includes(error.code)) return undefined;
        if (!isPassingRefusal(error) || !(await this.hold(error, pauseMs))) throw error;
      }
    }
  }

  private async work(attempt: Attempt): Promise<unknown> {
    this.hasStarted = true;
    const args = [...this.args];
    for (const position of this.method.attemptPositions) args[position] = attempt;
    const result = await lastOf(this.method.body.apply(this.instance, args));
    if (!isNack(result)) return result;
    // As a result it would lose its class, and the library would acknowledge the message.
    this.nack = result;
    throw new Error(`${this.method.title} returned a Nack.`);
  }

  /** Waits for the next try. False if the call can wait no longer. */
  private async hold(refusal: unknown, pauseMs: number): Promise<boolean> {
    const endsAt = this.startedAt + this.holdMs;
    const held = (this.held = HeldEvents.of(this.host.context.runtime));
    const mayWait = (): boolean => clock.now() < endsAt && !this.host.isClosed && !held.isClosed;
    if (!mayWait() || !held.makeRoom(this, () => sizeOf(this.call?.payload))) return false;

    await sleep(pauseMs);
    if (!(refusal instanceof IdempotencyStoreUnavailableException)) return mayWait();
    const id = idOf(this.subject);
    while (mayWait()) if (await held.storeAnswers(id)) return mayWait();
    return false;
  }

  /** The library that called the method logs the error too, but names no key. */
  private reportDropped(cause: unknown): void {
    if (this.listener !== 'lost' || this.hasStarted || this.isReported) return;
    this.isReported = true;
    const { subject, startedAt } = this;
    this.host.context.runtime.events.emit('dropped', { subject, startedAt }, cause);
  }
}
