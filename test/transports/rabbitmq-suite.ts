import { randomUUID } from 'node:crypto';
import { setImmediate as turn } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, it, jest } from '@jest/globals';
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
import { TestBackend } from 'nestjs-idempotency-keys/testing';
import { Subject, takeUntil, tap, throwIfEmpty } from 'rxjs';
import { clock } from '../../src/core/clock.js';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';
import { pausedWork } from '../support/latch.js';
import { HAS_POSTGRES, INSTALL_POSTGRES } from '../support/postgres-server.js';
import type { startRabbitMq } from '../support/rabbitmq-server.js';
import { eventSuite } from './event-suite.js';
import { ledger } from './ledger.js';
import { EVENT, startListener, storeWithOutages } from './listeners.js';
import { sharedSuite } from './shared-suite.js';
import { messageWire, rabbit, startMicroservice, type Setup } from './wires.js';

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

/** A quorum queue that ends a message when it is given back for the second time. */
const LIMITED = { 'x-queue-type': 'quorum', 'x-delivery-limit': 1 };

/** Gives the broker's URL, once the tests run. */
export function rabbitSuite(start: () => ReturnType<typeof startRabbitMq>) {
  let broker: Awaited<ReturnType<typeof startRabbitMq>>;
  let connection: ChannelModel;
  let channel: Channel;

  beforeAll(async () => {
    broker = await start();
    connection = await connect(broker.url);
    channel = await connection.createChannel();
    // An unknown event is requeued after 10 seconds.
    const { after } = clock;
    jest
      .spyOn(clock, 'after')
      .mockImplementation((ms, task) => after(ms === 10_000 ? 200 : ms, task));
  }, 180_000);
  afterAll(async () => {
    jest.restoreAllMocks();
    await connection?.close();
    await broker?.stop();
  });

  sharedSuite(messageWire(() => rabbit(broker.url)));
  describe('with noAck: true', () => eventSuite(() => rabbit(broker.url)));
  describe('with noAck: false', () =>
    eventSuite(() => {
      const { transport, options } = rabbit(broker.url);
      return { transport, options: { ...options, noAck: false }, clientOptions: { noAck: true } };
    }));

  /** A consumer that acknowledges by hand. It gets no message while one is left unsettled. */
  async function consumer(
    work: (context: any, attempt: Attempt) => unknown = acknowledge,
    {
      queue = randomUUID(),
      route,
      noAck = false,
      queueArguments,
      ...setup
    }: Setup & {
      queue?: string;
      route?: IdempotentOptions;
      noAck?: boolean;
      queueArguments?: object;
    } = {},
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
    const queueOptions = {
      deadLetterExchange: '',
      deadLetterRoutingKey: dead,
      arguments: queueArguments,
    };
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
      { options, queueArguments: LIMITED },
    );
    first.emit();
    await work.started;

    const redelivered: boolean[] = [];
    const canActivate = (context) =>
      redelivered.push(context.getArgs()[1].getMessage().fields.redelivered);
    const second = await consumer(undefined, {
      options,
      queue: first.queue,
      queueArguments: LIMITED,
      providers: [{ provide: APP_GUARD, useValue: { canActivate } }],
    });
    await eventually(() => expect(second.events.slice(0, 2)).toEqual(['inProgress', 'inProgress']));
    work.end();
    await eventually(() => expect(second.events.at(-1)).toBe('replayed'));
    expect(redelivered).toEqual([true]);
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
    await eventually(() => expect(events.slice(0, 2)).toEqual(['unknown', 'unknown']));
    expect(runs()).toBe(1);
    await service.resolve((await service.listUnknown()).records[0]!, { free: true });
    await eventually(() => expect(events.at(-1)).toBe('ran'));
    await settled();
    expect(runs()).toBe(2);
  });

  it.each(['first', 'last'])(
    'runs an event in steps again that fails, with its ack %s',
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
    await eventually(() => expect(events.length).toBeGreaterThan(1));
    expect([new Set(events), runs()]).toEqual([new Set(['unknown']), 1]);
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
    const { emit, settled, runs, deadLetters, dropped } = await consumer();
    for (const event of [EVENT, { ...EVENT, order: 43 }, { order: 44 }]) emit(event);
    await settled();
    await eventually(async () => expect(await deadLetters()).toBe(2));
    expect([runs(), dropped.length]).toEqual([1, 2]);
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
      await eventually(() => expect(events).not.toEqual([]));
    }
    expect([billing.events, mail.events, audit.events]).toEqual([
      ['ran'],
      ['mismatch', 'dropped'],
      ['ran'],
    ]);
    await eventually(async () => expect(await mail.deadLetters()).toBe(1));
  });

  it.each([
    ['', {}],
    [' although it has a replyTo', { replyTo: 'nobody' }],
  ])(
    'keeps an event%s through an outage, using up none of its deliveries',
    async (_, properties) => {
      const store = storeWithOutages();
      const counts: unknown[] = [];
      const { queue, events, settled, deadLetters } = await consumer(
        (context) => {
          counts.push(context.getMessage().fields.redelivered);
          acknowledge(context);
        },
        { options: { backend: store.backend }, queueArguments: LIMITED },
      );
      Object.assign(store, { isAway: true, calls: 0 });
      const content = Buffer.from(JSON.stringify({ pattern: 'paid', data: EVENT }));
      channel.sendToQueue(queue, content, properties);
      await eventually(() => expect(store.calls).toBeGreaterThan(12));
      store.isAway = false;
      await eventually(() => expect(events).toContain('ran'));
      await settled();
      expect([counts, await deadLetters()]).toEqual([[false], 0]);
    },
  );

  it("gives an event back after ten minutes, before the broker's own timeout", async () => {
    const store = storeWithOutages();
    const deliveries: unknown[] = [];
    const canActivate = (context) => deliveries.push(context.getArgs()[1].getMessage());
    const { emit, events, dropped } = await consumer(acknowledge, {
      options: { backend: store.backend },
      providers: [{ provide: APP_GUARD, useValue: { canActivate } }],
    });
    store.isAway = true;
    emit();
    await eventually(() => expect(events).toContain('storeUnavailable'));
    // Until the suite ends, since the clock must never go back.
    const { now } = clock;
    jest.spyOn(clock, 'now').mockImplementation(() => now() + 600_000);
    await eventually(() => expect(deliveries).toHaveLength(2));
    store.isAway = false;
    await eventually(() => expect(events).toContain('ran'));
    expect(dropped).toEqual([]);
  });

  it('leaves an event that waits to the next consumer when it shuts down', async () => {
    const store = storeWithOutages();
    const options = { backend: store.backend, shutdownTimeoutMs: 50 };
    const first = await consumer(acknowledge, { options });
    store.isAway = true;
    first.emit();
    await eventually(() => expect(first.events).toContain('storeUnavailable'));
    await first.close();
    store.isAway = false;
    const second = await consumer(acknowledge, { options, queue: first.queue });
    await eventually(() => expect(second.events).toEqual(['ran']));
    expect([first.runs(), first.dropped]).toEqual([0, []]);
  });

  it('runs an event once whose channel closes while it waits', async () => {
    const store = storeWithOutages();
    const options = { backend: store.backend };
    let context: any;
    const canActivate = (host) => Boolean((context ??= host.getArgs()[1]));
    const first = await consumer(acknowledge, {
      options,
      providers: [{ provide: APP_GUARD, useValue: { canActivate } }],
    });
    store.isAway = true;
    first.emit();
    await eventually(() => expect(first.events).toContain('storeUnavailable'));
    await context.getChannelRef().close();
    store.isAway = false;
    const second = await consumer(acknowledge, { options, queue: first.queue });
    await second.settled();
    expect([first.runs() + second.runs(), first.dropped, second.dropped]).toEqual([1, [], []]);
  });

  it('gives an unknown event back with reject, until the delivery limit dead-letters it', async () => {
    const options = { backend: new MemoryBackend() };
    const { emit, app, dropped, deadLetters, runs } = await consumer(
      (context) => {
        acknowledge(context);
        throw new Error('The provider hung up.');
      },
      { options, queueArguments: LIMITED },
    );
    // From 4.3 on, a nack does not count towards the limit. 90 is basic.reject in AMQP's class 60.
    const sent = jest.spyOn(app.unwrap<any>().connection.connection, 'sendMethod');
    const rejects = () => sent.mock.calls.filter(([, method]) => method === (60 << 16) + 90);
    emit();
    emit();
    await eventually(async () => expect(await deadLetters()).toBe(1));
    expect([runs(), rejects().length]).toEqual([1, 2]);
    expect(dropped).toMatchObject([{ reason: expect.stringContaining('delivery limit') }]);
  });

  it('dead-letters an unknown event before its record expires, on a queue without a limit', async () => {
    const backend = new TestBackend();
    const { emit, events, dropped, deadLetters, runs } = await consumer(
      (context) => {
        acknowledge(context);
        throw new Error('The provider hung up.');
      },
      { options: { backend } },
    );
    emit();
    emit();
    await eventually(() => expect(events.slice(0, 3)).toEqual(['unknown', 'unknown', 'unknown']));
    backend.advance(4 * 24 * 3_600_000);
    await eventually(async () => expect(await deadLetters()).toBe(1));
    expect([runs(), dropped.length]).toEqual([1, 1]);
  });

  it("spaces out the app's own requeues of an event that keeps failing", async () => {
    const times: number[] = [];
    const { emit } = await consumer((context, attempt) => {
      times.push(performance.now());
      attempt.allowRetry();
      requeue(context);
    });
    emit();
    await eventually(() => expect(times.length).toBeGreaterThan(1));
    expect(times[1]! - times[0]!).toBeGreaterThan(900);
  });

  it("holds one handler's ack while another handler of the event waits", async () => {
    const runs: string[] = [];
    const slow = pausedWork();
    @Controller()
    class Listeners {
      @EventPattern<string>('paid')
      audit(@Ctx() context: any) {
        runs.push('audit');
        acknowledge(context);
      }

      @Idempotent({ payload: () => (runs.length === 1 ? slow.run() : undefined) })
      @EventPattern<string>('paid')
      mail() {
        runs.push('mail');
      }
    }
    const address = rabbit(broker.url);
    const setup = { controllers: [Listeners], server: { noAck: false } };
    const first = await startListener(address, undefined, setup);
    await first.emit();
    await slow.started;
    await first.close();
    await startListener(address, undefined, setup);
    await eventually(() => expect(runs).toEqual(['audit', 'audit', 'mail']));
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
    it.each(['the commit', 'the handler'])('runs again if %s fails after an ack', async (part) => {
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
  return () => broker.url;
}
