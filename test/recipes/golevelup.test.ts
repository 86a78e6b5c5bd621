import { afterAll, beforeAll, beforeEach, expect, it } from '@jest/globals';
import { BadRequestException, Injectable } from '@nestjs/common';
import { connect, type Channel, type ChannelModel } from 'amqplib';
import { IdempotentMethod } from 'nestjs-idempotency-keys';
import { startApp } from '../support/app.js';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';
import { FlakyStore } from '../support/flaky-store.js';
import '../support/nest-for-commonjs.js';
import { HAS_RABBITMQ, INSTALL_RABBITMQ, startRabbitMq } from '../support/rabbitmq-server.js';
import { recipe } from '../support/recipe.js';

describeWith(HAS_RABBITMQ, INSTALL_RABBITMQ)('the recipe for @golevelup/nestjs-rabbitmq', () => {
  const ORDER = { id: 'o1', email: 'ada@example.com' };
  const hangUp = () => Promise.reject(new Error('The mail server hung up.'));
  let broker: Awaited<ReturnType<typeof startRabbitMq>>;
  let connection: ChannelModel;
  let channel: Channel;

  beforeAll(async () => {
    broker = await startRabbitMq();
    connection = await connect(broker.url);
    channel = await connection.createChannel();
    await channel.assertExchange('orders', 'topic');
    await channel.assertExchange('failed', 'fanout');
    await channel.assertQueue('failed');
    await channel.bindQueue('failed', 'failed', '');
  }, 180_000);
  beforeEach(async () => {
    await channel.deleteQueue('receipts');
    await channel.purgeQueue('failed');
  });
  afterAll(async () => {
    await connection?.close();
    await broker?.stop();
  });

  async function subscriber(work: (run: number) => unknown, options = {}, Subscriber?) {
    const { RabbitMQModule } = await import('@golevelup/nestjs-rabbitmq');
    Subscriber ??= (await recipe('jobs.md', 'class ReceiptSubscriber')).ReceiptSubscriber;
    let runs = 0;
    const started = await startApp({
      options,
      imports: [
        RabbitMQModule.forRoot({ uri: broker.url, connectionInitOptions: { timeout: 30_000 } }),
      ],
      providers: [Subscriber, { provide: 'MAIL', useValue: { send: () => work(++runs) } }],
    });
    await eventually(async () =>
      expect((await channel.checkQueue('receipts')).consumerCount).toBe(1),
    );
    const events: { type: string; at: number }[] = [];
    started.service.on('*', ({ type }) => events.push({ type, at: performance.now() }));
    const types = () => events.map(({ type }) => type);
    return { ...started, events, types, runs: () => runs };
  }

  const publish = (order) =>
    channel.publish('orders', 'order.paid', Buffer.from(JSON.stringify(order)));
  const lengthOf = async (queue) => (await channel.checkQueue(queue)).messageCount;
  const untilFailed = (count) =>
    eventually(async () => expect(await lengthOf('failed')).toBe(count));

  it('runs an event that comes twice during an outage once, and acknowledges both', async () => {
    const backend = new FlakyStore();
    const { app, runs, types, logged } = await subscriber(() => undefined, { backend });
    backend.isAway = true;
    for (const order of [ORDER, ORDER]) publish(order);
    await backend.returnAfterRetries();
    await eventually(() => expect(types()).toContain('replayed'));
    await app.close();
    expect([runs(), await lengthOf('receipts'), await lengthOf('failed')]).toEqual([1, 0, 0]);
    expect(logged.join()).not.toContain('Error processing');
  });

  it('dead-letters an event whose work threw on its second delivery, and logs why', async () => {
    const { runs, types, logged } = await subscriber(hangUp);
    publish(ORDER);
    await untilFailed(1);
    expect([runs(), types()]).toEqual([1, ['unknown', 'unknown']]);
    expect(logged.join()).toContain('The mail server hung up.');
  });

  it('runs an event again after a pause if its failure had no effect', async () => {
    const work = (run) => (run === 1 ? hangUp() : undefined);
    const { events, types } = await subscriber(work, { allowRetry: () => true });
    publish(ORDER);
    await eventually(() => expect(types()).toEqual(['released', 'ran']));
    expect(events[1]!.at - events[0]!.at).toBeGreaterThan(900);
  });

  it('dead-letters a 4xx, another payload and an event without a key', async () => {
    const { runs } = await subscriber(() => Promise.reject(new BadRequestException()));
    for (const order of [ORDER, { ...ORDER, email: 'bob@example.com' }, {}]) publish(order);
    await untilFailed(3);
    expect(runs()).toBe(1);
  });

  it('dead-letters an event whose key cannot be read, and one that is no JSON', async () => {
    const { runs } = await subscriber(() => undefined);
    publish(null);
    channel.publish('orders', 'order.paid', Buffer.from('<order/>'));
    await untilFailed(2);
    expect(runs()).toBe(0);
  });

  it('passes a returned Nack on, and does not take it for a result', async () => {
    const { Nack, RabbitSubscribe } = await import('@golevelup/nestjs-rabbitmq');
    let runs = 0;
    @Injectable()
    class Nacking {
      @RabbitSubscribe({ exchange: 'orders', routingKey: 'order.paid', queue: 'receipts' })
      @IdempotentMethod({ scope: 'nack', key: (order) => order.id, allowRetry: () => true })
      async send(_order) {
        return ++runs === 1 ? new Nack(true) : undefined;
      }
    }
    const { events, types } = await subscriber(hangUp, {}, Nacking);
    publish(ORDER);
    await eventually(() => expect(types()).toEqual(['released', 'ran']));
    expect(events[1]!.at - events[0]!.at).toBeGreaterThan(900);
  });

  it('gives a held event back to its queue at shutdown', async () => {
    const backend = new FlakyStore();
    const { app, runs } = await subscriber(() => undefined, { backend, shutdownTimeoutMs: 0 });
    backend.isAway = true;
    publish(ORDER);
    await eventually(() => expect(backend.failures).toBeGreaterThan(0));
    await app.close();
    await eventually(async () => expect(await lengthOf('receipts')).toBe(1));
    expect([runs(), await lengthOf('failed')]).toEqual([0, 0]);
  });

  it('pauses between deliveries also without the error handler', async () => {
    const { RabbitSubscribe } = await import('@golevelup/nestjs-rabbitmq');
    @Injectable()
    class Bare {
      @IdempotentMethod({ scope: 'bare', key: (order) => order.id })
      @RabbitSubscribe({ exchange: 'orders', routingKey: 'order.paid', queue: 'receipts' })
      send(_order) {
        return hangUp();
      }
    }
    const { events } = await subscriber(hangUp, {}, Bare);
    publish(ORDER);
    await eventually(() => expect(events.length).toBeGreaterThan(2));
    expect(events[2]!.at - events[0]!.at).toBeGreaterThan(1800);
  });
});
