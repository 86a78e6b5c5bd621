import type { CallHandler } from '@nestjs/common';
import { Observable, throwError, type Subscriber } from 'rxjs';
import type { Call } from '../../core/call.js';
import { clock, sleep } from '../../core/clock.js';
import { messageOf } from '../../core/events.js';
import { decodeValue } from '../../core/format/stored-form.js';
import { GuardedCall } from '../guarded-call.js';
import { Identifier } from '../identify.js';
import { AlreadyFiltered } from '../internals/enhancers.js';
import type { Outcome } from './delivery.js';
import { HeldEvents, SHUTDOWN, type HeldEvent } from './held-events.js';
import type { MessageExchange } from './message-exchange.js';
import { sizeOf, textOf } from './sizes.js';

/** The pause after a try, which doubles each time. It is longer if the handler has run. */
const PAUSE_MS = { first: 50, last: 2000 };
const PAUSE_AFTER_RUN_MS = { first: 1000, last: 60_000 };
/** With those pauses, about four minutes. */
const MAX_FAILED_RUNS = 10;
/** RabbitMQ closes a channel that has left a message unacknowledged for 30 minutes. */
const GIVE_BACK_AFTER_MS = 600_000;
const KEEP_ALIVE_EVERY_MS = 1000;

type Failure = { readonly error: unknown };

/** Reads an event once, so that all of its tries meet the same record. */
class EventIdentifier extends Identifier {
  call: Call | undefined;
  isUnprotected = false;

  override async identify(): Promise<Call | undefined> {
    if (this.call) return this.call.again();
    this.call = await super.identify();
    this.isUnprotected = !this.call;
    return this.call;
  }
}

/**
 * One event in one guarded handler. No sender will retry it, and a requeue would use up the broker's
 * delivery limit. So while what is in its way may pass, it waits here and is tried again.
 */
export class EventCall implements HeldEvent {
  private readonly identifier: EventIdentifier;
  private readonly held: HeldEvents;
  private readonly startedAt = clock.now();
  private waits = 0;
  private runs = 0;
  private failedRuns = 0;
  private isTrying = false;
  private isReported = false;

  constructor(private readonly exchange: MessageExchange) {
    this.identifier = new EventIdentifier(exchange);
    this.held = HeldEvents.of(exchange.route.runtime);
  }

  intercept(next: CallHandler): Observable<unknown> {
    return new Observable((nest) => void this.serve(next, nest));
  }

  abandon(): void {
    // A handler that is running has its record, which tells what became of it.
    if (this.identifier.isUnprotected || (this.isTrying && this.exchange.hasStarted)) return;
    this.report(SHUTDOWN);
  }

  private get outcome(): Outcome {
    return this.identifier.isUnprotected ? 'ran' : this.exchange.outcome;
  }

  private async serve(next: CallHandler, nest: Subscriber<unknown>): Promise<void> {
    const { delivery, isRepeatable, context } = this.exchange;
    const args = context.getArgs();
    const arrived = isRepeatable ? textOf(args[0]) : undefined;
    delivery.enter();
    if (!delivery.canComeAgain) this.held.add(this, delivery.server);

    let failure = await this.tryOnce(next, nest);
    let givenUp: Failure | undefined;
    try {
      while (this.outcome === 'postponed' || this.outcome === 'unfinished') {
        await this.waitForNextTry();
        // A handler that has changed its payload must not get those changes back.
        if (arrived !== undefined && textOf(args[0]) !== arrived) args[0] = decodeValue(arrived);
        failure = await this.tryOnce(next, nest);
      }
    } catch (error) {
      givenUp = { error };
    }
    this.held.delete(this);
    failure = await this.conclude(failure, givenUp);
    delivery.leave(failure !== undefined);
    if (failure) return nest.error(failure.error);
    // On Kafka, Nest 11 takes an Observable without a value for a failure.
    if (delivery.returnsOnError) nest.next(null);
    nest.complete();
  }

  private tryOnce(next: CallHandler, nest: Subscriber<unknown>): Promise<Failure | undefined> {
    this.exchange.beginTry();
    this.isTrying = true;
    return new Promise((resolve) => {
      this.held.tryOut(this, () => {
        new GuardedCall(this.exchange, this.identifier).intercept(next).subscribe({
          next: (value) => nest.next(value),
          error: (error: unknown) => resolve({ error }),
          complete: () => resolve(undefined),
        });
      });
    });
  }

  /** Throws why the event can wait no longer. */
  private async waitForNextTry(): Promise<void> {
    const { exchange, held } = this;
    this.isTrying = false;
    if (this.outcome === 'unfinished' && ++this.failedRuns === MAX_FAILED_RUNS) {
      throw new Error(`The handler failed ${MAX_FAILED_RUNS} times.`);
    }
    const [{ first, last }, earlier] = exchange.hasStarted
      ? [PAUSE_AFTER_RUN_MS, this.runs++]
      : [PAUSE_MS, this.waits++];
    const until = clock.now() + Math.min(first * 2 ** earlier, last);
    do {
      await this.checkMayWait();
      await sleep(Math.max(0, Math.min(until - clock.now(), KEEP_ALIVE_EVERY_MS)));
    } while (clock.now() < until);

    const isStoreAway = exchange.refusal?.code === 'IDEMPOTENCY_STORE_UNAVAILABLE';
    do await this.checkMayWait();
    while (isStoreAway && !(await held.storeAnswers(this.identifier.call!.id)));
    if (held.isClosed) throw new Error(SHUTDOWN);
  }

  private async checkMayWait(): Promise<void> {
    const { delivery, context } = this.exchange;
    if (this.held.isClosed) throw new Error(SHUTDOWN);
    if (!delivery.canComeAgain) {
      if (this.held.makeRoom(this, () => sizeOf(context.getArgByIndex(0)))) return;
      throw new Error('Too many events are waiting in memory.');
    }
    if (delivery.server.isClosing) throw new Error(SHUTDOWN);
    if (clock.now() - this.startedAt > GIVE_BACK_AFTER_MS) {
      throw new Error('The event has waited for too long to stay with this consumer.');
    }
    await delivery.keepAlive();
  }

  /** Tells the broker and the log what became of the event. Gives the error for Nest, if any. */
  private async conclude(
    failure: Failure | undefined,
    givenUp: Failure | undefined,
  ): Promise<Failure | undefined> {
    const { exchange, outcome } = this;
    const { delivery } = exchange;
    const isLastChance = outcome === 'unknown' && delivery.canComeAgain && (await this.isOld());
    const loss = delivery.settle(isLastChance ? 'invalid' : outcome);
    if (loss) {
      const causes = [exchange.refusal ?? errorIn(failure), givenUp?.error].filter(Boolean);
      this.report([...causes.map(messageOf), loss].join(' '));
    }
    // The refusal of a reply that was not kept is no failure where nobody reads the reply.
    if (outcome === 'answered') return undefined;
    // A filter that took this error would have the event count as done.
    if (givenUp) return { error: new AlreadyFiltered(() => throwError(() => givenUp.error)) };
    if (!failure || !delivery.returnsOnError || outcome === 'ran' || outcome === 'not-run') {
      return failure;
    }
    // The app's filters see the refusal, but whatever they make of it must not block the partition.
    await exchange.filtered(failure.error);
    return undefined;
  }

  /** Without a delivery limit, an event would be requeued until its record expires, and run again. */
  private async isOld(): Promise<boolean> {
    const { runtime } = this.exchange.route;
    const record = await runtime.read(this.identifier.call!.id).catch(() => undefined);
    return !!record && !record.result && record.ageMs > runtime.limits.keepUnknownMs / 2;
  }

  private report(reason: string): void {
    if (this.isReported) return;
    this.isReported = true;
    const { kind, operation, route } = this.exchange.naming();
    const subject = { kind, operation, scope: '', key: '', route };
    const source = this.identifier.call ?? { subject, startedAt: this.startedAt };
    this.exchange.route.runtime.events.emit('dropped', source, reason);
  }
}

function errorIn(failure: Failure | undefined): unknown {
  return failure?.error instanceof AlreadyFiltered ? undefined : failure?.error;
}
