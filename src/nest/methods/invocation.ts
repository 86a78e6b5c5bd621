import type { Attempt } from '../../core/attempt.js';
import { clock, sleep } from '../../core/clock.js';
import { idOf, type Subject } from '../../core/format/identity.js';
import { IdempotencyStoreUnavailableException, type IdempotencyErrorCode } from '../exceptions.js';
import type { IdempotencyContext } from '../idempotency.context.js';
import type { IdempotencyService } from '../idempotency.service.js';
import { listenerKindOf, type AfterError } from '../internals/listeners.js';
import { HeldEvents, type HeldEvent } from '../messages/held-events.js';
import { sizeOf } from '../messages/sizes.js';
import type { IdempotentCall } from '../options.js';
import { wasTurnedAway } from '../service-call.js';
import { callOf, type GuardedMethod } from './guarded-method.js';
import { isPassingRefusal, REDELIVERY_PAUSE_MS } from './redelivery.js';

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
/** After these, the work has run or may have. */
const NOT_DROPPED: readonly IdempotencyErrorCode[] = [...SKIPPED, 'IDEMPOTENCY_OUTCOME_UNKNOWN'];

export interface InvocationHost {
  readonly context: IdempotencyContext;
  readonly service: IdempotencyService;
  readonly isClosed: boolean;
}

/** One call of a method under `@IdempotentMethod()`, with all of its tries. */
export class Invocation implements HeldEvent {
  private readonly startedAt = clock.now();
  private call!: IdempotentCall;
  private held: HeldEvents | undefined;
  /** Once it has, the record tells what became of the call. */
  private hasStarted = false;
  private isReported = false;

  constructor(
    private readonly host: InvocationHost,
    private readonly method: GuardedMethod,
    private readonly instance: object,
    private readonly args: unknown[],
  ) {}

  async result(): Promise<unknown> {
    try {
      this.call = callOf(this.method, this.instance, this.args);
      return await this.runOrHold();
    } catch (error) {
      if (wasTurnedAway(error) && !NOT_DROPPED.includes(error.code)) this.reportDropped(error);
      if (this.listener === 'requeued-at-once') await sleep(REDELIVERY_PAUSE_MS);
      throw error;
    } finally {
      this.held?.delete(this);
    }
  }

  abandon(): void {
    this.reportDropped('The app shut down while the event waited.');
  }

  private get listener(): AfterError | undefined {
    return listenerKindOf(this.instance, this.method.name);
  }

  private get subject(): Subject {
    const { scope, key } = this.call;
    return { kind: 'service', operation: '', scope, key: String(key), route: '' };
  }

  private get holdMs(): number {
    const { listener } = this;
    const { holdMs = listener ? LISTENER_HOLD_MS[listener] : 0 } = this.method.options;
    const { ttlMs = this.host.context.policy.ttlMs } = this.call;
    // A call that outwaited the record of its duplicate would run the work again.
    return Math.min(holdMs, ttlMs / 2);
  }

  private async runOrHold(): Promise<unknown> {
    const skips = this.method.options.onDuplicate === 'skip';
    for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
      try {
        return await this.host.service.run(this.call, (attempt) => this.work(attempt));
      } catch (error) {
        if (skips && wasTurnedAway(error) && SKIPPED.includes(error.code)) return undefined;
        if (!isPassingRefusal(error) || !(await this.hold(error, pauseMs))) throw error;
      }
    }
  }

  private work(attempt: Attempt): unknown {
    this.hasStarted = true;
    const args = [...this.args];
    for (const position of this.method.attemptPositions) args[position] = attempt;
    return this.method.body.apply(this.instance, args);
  }

  /** Waits for the next try. False if the call can wait no longer. */
  private async hold(refusal: unknown, pauseMs: number): Promise<boolean> {
    const endsAt = this.startedAt + this.holdMs;
    const held = (this.held = HeldEvents.of(this.host.context.runtime));
    const mayWait = (): boolean => clock.now() < endsAt && !this.host.isClosed && !held.isClosed;
    if (!mayWait() || !held.makeRoom(this, () => sizeOf(this.call.payload))) return false;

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
