import { describe, expect, it } from '@jest/globals';
import { Controller } from '@nestjs/common';
import { APP_INTERCEPTOR } from '@nestjs/core';
import { EventPattern } from '@nestjs/microservices';
import { CurrentAttempt, Idempotent, type Attempt } from 'nestjs-idempotency-keys';
import { catchError, EMPTY, lastValueFrom } from 'rxjs';
import { auditor, failingAfterwards, queueingFallback } from '../support/app-enhancers.js';
import { eventually } from '../support/eventually.js';
import { piping } from '../support/interceptors.js';
import { globally } from './payments.js';
import { startMicroservice, tcp } from './wires.js';

const swallowing = piping(catchError(() => EMPTY));
const hangUp = () => Promise.reject(new Error('The provider hung up.'));
const failSafely = (attempt: Attempt) => (attempt.allowRetry(), hangUp());

/** Delivers one event twice, the second time when the first delivery has ended. */
async function deliverTwice(interceptor: object, work: (attempt: Attempt) => unknown) {
  let runs = 0;
  @Controller()
  class Billing {
    @EventPattern('paid')
    @Idempotent({ scope: () => 'billing' })
    paid(@CurrentAttempt() attempt: Attempt) {
      runs++;
      return work(attempt);
    }
  }
  const { client, events, service } = await startMicroservice(await tcp(), {
    ...globally(APP_INTERCEPTOR, interceptor),
    controllers: [Billing],
  });
  for (const deliveries of [1, 2]) {
    await lastValueFrom(client.emit('paid', { idempotencyKey: 'k' }), { defaultValue: undefined });
    await eventually(() => expect(events.length).toBeGreaterThanOrEqual(deliveries));
  }
  return { runs, events, listed: (await service.listUnknown()).records.length };
}

describe('an event', () => {
  it('runs its interceptors once', async () => {
    const audit = auditor();
    expect(await deliverTwice(audit, () => 'done')).toMatchObject({ runs: 1 });
    expect(audit.rows).toEqual(['entered', 'done']);
  });

  it('is unknown when an interceptor throws after its handler', async () => {
    const failing = failingAfterwards(new Error('COMMIT failed.'));
    expect(await deliverTwice(failing, () => 'done')).toEqual({
      runs: 1,
      events: ['unknown', 'unknown', 'dropped'],
      listed: 1,
    });
  });

  it('is unknown when an interceptor swallows its unexpected error', async () => {
    expect(await deliverTwice(swallowing, hangUp)).toMatchObject({ runs: 1, listed: 1 });
  });

  it('runs again when an interceptor swallows its safe failure', async () => {
    expect(await deliverTwice(swallowing, failSafely)).toMatchObject({ runs: 2, listed: 0 });
  });

  it('is done when a fallback answers for its safe failure', async () => {
    const fallback = queueingFallback();
    expect(await deliverTwice(fallback, failSafely)).toMatchObject({ runs: 1, listed: 0 });
    expect(fallback.jobs).toHaveLength(1);
  });
});
