// What to tell a queue after a guarded call has thrown.
import type { HttpException } from '@nestjs/common';
import { sleep } from '../../core/clock.js';
import { isPassing } from '../../core/framework.js';
import { IdempotencyException } from '../exceptions.js';
import { kindOfError } from '../refusals.js';
import { wasTurnedAway } from '../service-call.js';

/** The shortest time between two deliveries of one message. */
export const REDELIVERY_PAUSE_MS = 1000;

/** The call is in progress or the store is away, so the same call will be decided soon. */
export function isPassingRefusal(error: unknown): boolean {
  if (!(error instanceof IdempotencyException)) return false;
  return error.code === 'IDEMPOTENCY_IN_PROGRESS' || error.code === 'IDEMPOTENCY_STORE_UNAVAILABLE';
}

const hopeless = new WeakSet<object>();

/** For an error that every delivery of the message would get, as from a key function. */
export function noteHopeless(error: unknown): void {
  hopeless.add(Object(error));
}

/** The work has `failed` if it ran just now. The record then decides whether it runs again. */
function verdictOn(error: unknown): 'done' | 'wait' | 'failed' | 'hopeless' {
  if (hopeless.has(error as object)) return 'hopeless';
  if (!(error instanceof IdempotencyException)) return 'failed';
  // During a deploy, another replica may be able to read the record.
  if (isPassingRefusal(error) || error.code === 'IDEMPOTENCY_RECORD_UNREADABLE') return 'wait';
  if (error.code === 'IDEMPOTENCY_OUTCOME_UNKNOWN' && !wasTurnedAway(error)) return 'failed';
  const hasRun = error.code === 'IDEMPOTENCY_RESPONSE_NOT_KEPT' && wasTurnedAway(error);
  return hasRun ? 'done' : 'hopeless';
}

function pauseMsAfter(error: unknown): number {
  const seconds = error instanceof IdempotencyException && error.retryAfterSeconds;
  return seconds ? seconds * 1000 : REDELIVERY_PAUSE_MS;
}

/** The part of an amqplib channel that settles a message. */
interface Channel<Message> {
  ack(message: Message): void;
  nack(message: Message, allUpTo: boolean, requeue: boolean): void;
}

/** A 4xx is saved, and so every delivery would get it. Steps save none that says "not now". */
function isFinalDecline(error: unknown): boolean {
  return kindOfError(error) === 'decline' && !isPassing((error as HttpException).getStatus());
}

/**
 * An `errorHandler` for `@RabbitSubscribe()`. It requeues after a pause what may yet succeed, and
 * sends the rest to the queue's dead-letter exchange.
 */
export async function rabbitErrorHandler<Message>(
  channel: Channel<NoInfer<Message>>,
  delivered: Message | Message[],
  error: unknown,
): Promise<void> {
  const verdict = verdictOn(error);
  const requeue = verdict === 'wait' || (verdict === 'failed' && !isFinalDecline(error));
  if (requeue) await sleep(pauseMsAfter(error));
  for (const message of Array.isArray(delivered) ? delivered : [delivered]) {
    if (verdict === 'done') channel.ack(message);
    else channel.nack(message, false, requeue);
  }
}

/** The part of a BullMQ job that puts it off. */
interface Job {
  moveToDelayed(timestamp: number, token?: string): Promise<void>;
}

/** BullMQ knows its errors by name, so this needs no import of it. */
function bullMqError(name: 'DelayedError' | 'UnrecoverableError', cause: unknown): Error {
  const message = cause instanceof IdempotencyException ? cause.code : String(cause);
  return Object.assign(new Error(message, { cause }), { name });
}

/**
 * For the `catch()` of a guarded call in a BullMQ processor. A job that has to wait is delayed and
 * spends no attempt, and one that can never run gets no more attempts.
 */
export function bullMqErrorHandler(
  job: Job,
  token: string | undefined,
): (error: unknown) => Promise<undefined> {
  return async (error) => {
    switch (verdictOn(error)) {
      case 'done':
        return undefined;
      case 'wait':
        // BullMQ takes the time of day, which the clock does not have.
        await job.moveToDelayed(Date.now() + pauseMsAfter(error), token);
        throw bullMqError('DelayedError', error);
      case 'failed':
        throw (error instanceof IdempotencyException && error.cause) || error;
      case 'hopeless':
        throw bullMqError('UnrecoverableError', error);
    }
  };
}
