import { randomUUID } from 'node:crypto';
import { setImmediate as turn } from 'node:timers/promises';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { Controller } from '@nestjs/common';
import { APP_GUARD, APP_INTERCEPTOR, APP_PIPE } from '@nestjs/core';
import {
  Ctx,
  EventPattern,
  MessagePattern,
  Payload,
  RmqRecordBuilder,
} from '@nestjs/microservices';
import { connect, type Channel, type ChannelModel } from 'amqplib';
import {
  CurrentAttempt,
  Idempotent,
  MemoryBackend,
  type Attempt,
  type IdempotentOptions,
} from 'nestjs-idempotency-keys';
import { Subject, takeUntil, tap, throwIfEmpty } from 'rxjs';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';
import { pausedWork } from '../support/latch.js';
import { HAS_POSTGRES, INSTALL_POSTGRES } from '../support/postgres-server.js';
import { HAS_RABBITMQ, INSTALL_RABBITMQ, startRabbitMq } from '../support/rabbitmq-server.js';
import { ledger } from './ledger.js';
import { sharedSuite } from './shared-suite.js';
import { messageWire, rabbit, startMicroservice, type Setup } from './wires.js';

const EVENT = { order: 42, idempotencyKey: 'k' };

const acknowledge = (context) => context.getChannelRef().ack(context.getMessage());
const requeue = (context) => context.getChannelRef().nack(context.getMessage());

/** A global interceptor of the event alone. It gets the message's context. */
function aroundEvent(around: (context: any, chain: any) => unknown): Setup {
  const intercept = (context, next) =>
    context.getHandler().name === 'paid'
      ? around(context.getArgs()[1], next.handle())
      : next.handle();
  return { providers: [{ provide: APP_INTERCEPTOR, useValue: { intercept } }] };
}

describeWith(HAS_RABBITMQ, INSTALL_RABBITMQ)('a message over RabbitMQ', () => {
  let broker: Awaited<ReturnType<typeof startRabbitMq>>;
  let connection: ChannelModel;
  let channel: Channel;

  beforeAll(async () => {
    broker = await startRabbitMq();
    connection = await connect(broker.url);
    channel = await connection.createChannel();
  }, 180_000);
  afterAll(async () => {
    await connection?.close();
    await broker?.stop();
  });

  sharedSuite(messageWire(() => rabbit(broker.url)));

  /** A consumer that acknowledges by hand. It gets no message while one is left unsettled. */
  async function consumer(
    work: (context: any, attempt: Attempt) => unknown = acknowledge,
    {
      queue = randomUUID(),
      route,
      noAck = false,
      ...setup
    }: Setup & { queue?: string; route?: IdempotentOptions; noAck?: boolean } = {},
  ) {
    let runs = 0;
    @Controller()
    class Listeners {
      @Idempotent(route)
      @EventPattern<string>('paid')
      paid(@Ctx() context: any, @CurrentAttempt() attempt: Attempt, @Payload() _event: unknown) {
        runs++;
        return work(context, attempt);
      }

      @Idempotent()
      @MessagePattern('pay')
      pay(@Ctx() context: any) {
        acknowledge(context);
        return ++runs;
      }

      @MessagePattern('ping')
      ping(@Ctx() context: any) {
        if (!noAck) acknowledge(context);
        return 'pong';
      }
    }
    const dead = `${queue}-dead`;
    await channel.assertQueue(dead);
    const queueOptions = { deadLetterExchange: '', deadLetterRoutingKey: dead };
    const { transport, options } = rabbit(broker.url, queue);
    const started = await startMicroservice(
      { transport, options: { ...options, queueOptions } },
      { ...setup, controllers: [Listeners] },
      { noAck, prefetchCount: 1 },
    );
    return {
      ...started,
      queue,
      runs: () => runs,
      deadLetters: async () => (await channel.checkQueue(dead)).messageCount,
      emit: (event: unknown = EVENT) => started.client.emit('paid', event),
      /** Every earlier message has been settled, and the channel is still open. */
      settled: async () => expect(await started.ask('ping', {})).toEqual({ value: 'pong' }),
    };
  }

  it('runs an event once when its consumer is cut off and the broker delivers it again', async () => {
    const options = { backend: new MemoryBackend() };
    const work = pausedWork();
    const first = await consumer(
      async (context) => {
        await context.getChannelRef().close();
        await work.run();
      },
      { options },
    );
    first.emit();
    await work.started;

    const redelivered: boolean[] = [];
    const canActivate = (context) =>
      redelivered.push(context.getArgs()[1].getMessage().fields.redelivered);
    const second = await consumer(undefined, {
      options,
      queue: first.queue,
      providers: [{ provide: APP_GUARD, useValue: { canActivate } }],
    });
    await eventually(() => expect(second.events.slice(0, 2)).toEqual(['inProgress', 'inProgress']));
    work.end();
    await eventually(() => expect(second.events.at(-1)).toBe('replayed'));
    expect(new Set(redelivered)).toEqual(new Set([true]));
    await second.settled();
    expect([first.runs(), second.runs(), await second.deadLetters()]).toEqual([1, 0, 0]);
  });

  it('requeues an event whose outcome is unknown until an operator frees it', async () => {
    const { emit, events, service, runs, settled } = await consumer((context) => {
      if (runs() > 1) return acknowledge(context);
      // After the error has been recorded.
      setImmediate(requeue, context);
      throw new Error('The provider hung up.');
    });
    emit();
    await eventually(() => expect(events).toEqual(['unknown', 'unknown']));
    expect(runs()).toBe(1);
    await service.resolve((await service.listUnknown()).records[0]!, { free: true });
    await eventually(() => expect(events.at(-1)).toBe('ran'), 45_000);
    await settled();
    expect(runs()).toBe(2);
  });

  it.each(['first', 'last'])(
    'requeues an event in steps that fails, with its ack %s',
    async (when) => {
      const effects: string[] = [];
      const { emit, events, runs, settled, deadLetters } = await consumer(
        async (context, { step }) => {
          if (when === 'first') acknowledge(context);
          await step('charge', () => effects.push('charge'));
          if (runs() === 1) throw new Error('A bug.');
          await step('mail', () => effects.push('mail'));
          if (when === 'last') acknowledge(context);
        },
        { route: { steps: true } },
      );
      emit();
      await eventually(() => expect(events).toEqual(['unknown', 'ran']));
      await settled();
      expect([effects, await deadLetters()]).toEqual([['charge', 'mail'], 0]);
    },
  );

  it.each([false, true])('settles a duplicate event once, with noAck: %s', async (noAck) => {
    const { emit, settled, events } = await consumer(noAck ? () => undefined : acknowledge, {
      noAck,
      route: { waitMs: 30_000 },
    });
    emit();
    emit();
    await eventually(() => expect(events).toEqual(['ran', 'replayed']));
    await settled();
    await settled();
  });

  it.each([
    ['after', (context, chain) => chain.pipe(tap(() => acknowledge(context)))],
    ['before', (context, chain) => acknowledge(context) ?? chain],
  ])('keeps its channel open if the app acknowledges a duplicate %s the claim', async (_, ack) => {
    const { emit, settled, events } = await consumer(() => undefined, {
      route: { waitMs: 30_000 },
      ...aroundEvent(ack),
    });
    emit();
    emit();
    await settled();
    await settled();
    expect(events).toEqual(['ran', 'replayed']);
  });

  it('does not take an event for done when its handler gave it back without throwing', async () => {
    const { emit, events, runs } = await consumer(requeue, { route: { waitMs: 30_000 } });
    emit();
    await eventually(() => expect(events).toHaveLength(2));
    expect([events, runs()]).toEqual([['unknown', 'unknown'], 1]);
  });

  it('runs an event again that its handler gave back and called safe', async () => {
    const { emit, events, runs } = await consumer(
      (context, attempt) => {
        if (runs() > 1) return acknowledge(context);
        attempt.allowRetry();
        requeue(context);
      },
      { route: { waitMs: 30_000 } },
    );
    emit();
    await eventually(() => expect(events).toHaveLength(2));
    expect([events, runs()]).toEqual([['released', 'ran'], 2]);
  });

  it.each(['claim', 'pipe'])('requeues an event that times out in its %s', async (step) => {
    const deadline = new Subject<void>();
    const slow = pausedWork();
    const pause = async (value) => slow.run().then(() => value);
    const { providers } = aroundEvent((_, chain) =>
      chain.pipe(takeUntil(deadline), throwIfEmpty()),
    );
    const { emit, settled, runs } = await consumer(acknowledge, {
      route: step === 'claim' ? { payload: slow.run } : {},
      providers: [...providers!, { provide: APP_PIPE, useValue: { transform: pause } }],
    });
    emit();
    await slow.started;
    deadline.next();
    await turn();
    slow.end();
    await eventually(() => expect(runs()).toBe(1));
    await settled();
  });

  it('dead-letters an event with another payload or without a key', async () => {
    const { emit, settled, runs, deadLetters } = await consumer();
    for (const event of [EVENT, { ...EVENT, order: 43 }, { order: 44 }]) emit(event);
    await settled();
    await eventually(async () => expect(await deadLetters()).toBe(2));
    expect(runs()).toBe(1);
  });

  it('does not take an event for done because the consumer of another queue ran it', async () => {
    const options = { backend: new MemoryBackend() };
    const [billing, mail, audit] = [
      await consumer(undefined, { options }),
      await consumer(undefined, { options }),
      await consumer(undefined, { options, route: { scope: () => 'audit' } }),
    ];
    for (const { emit, events } of [billing, mail, audit]) {
      emit();
      await eventually(() => expect(events).toHaveLength(1));
    }
    expect([billing.events, mail.events, audit.events]).toEqual([['ran'], ['mismatch'], ['ran']]);
    await eventually(async () => expect(await mail.deadLetters()).toBe(1));
  });

  it('takes the key from a header, and acknowledges a replayed or refused request', async () => {
    const { ask, settled, deadLetters } = await consumer();
    const headers = { 'IDEMPOTENCY-Key': '"k"' };
    const record = new RmqRecordBuilder({ order: 42 }).setOptions({ headers }).build();
    expect([await ask('pay', record), await ask('pay', EVENT)]).toEqual([
      { value: 1 },
      { value: 1 },
    ]);
    expect((await ask('pay', { ...EVENT, order: 43 })).code).toBe('PAYLOAD_MISMATCH');
    await settled();
    expect(await deadLetters()).toBe(0);
  });

  describeWith(HAS_POSTGRES, INSTALL_POSTGRES)('in a transaction', () => {
    it.each(['the commit', 'the handler'])('is requeued if %s fails after an ack', async (part) => {
      const { backend, insert, rows } = await ledger();
      const { emit, settled, runs, events } = await consumer(
        async (context, attempt) => {
          await insert(attempt, runs(), { doomed: runs() === 1 });
          acknowledge(context);
          if (part === 'the handler' && runs() === 1) throw new Error('Deadlock.');
        },
        { route: { transaction: true }, options: { backend } },
      );
      emit();
      await eventually(() => expect(events).toContain('ran'));
      await settled();
      expect(await rows()).toEqual([2]);
    });
  });
});
