import { expect, it, jest } from '@jest/globals';
import { Controller } from '@nestjs/common';
import { KafkaRetriableException, MessagePattern } from '@nestjs/microservices';
import { Idempotent, MemoryBackend } from 'nestjs-idempotency-keys';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';
import { pausedWork } from '../support/latch.js';
import { HAS_KAFKA_MOCK, INSTALL_KAFKA_MOCK, startKafkaMock, useBroker } from './brokers.js';
import { answeringFilter } from './enhancing.js';
import { eventSuite } from './event-suite.js';
import { EVENT, startListener, storeWithOutages } from './listeners.js';
import { sharedSuite } from './shared-suite.js';
import { closeLater, messageWire, startMicroservice } from './wires.js';

/** A record for the first partition. */
const record = (value: unknown, key?: string) => ({ value, key, partition: 0 });

/** The offset from which the app's group would go on in the first partition. */
async function committedBy({ app }, groupId = 'billing-server') {
  const admin = app.unwrap()[0].admin();
  try {
    const [{ partitions }] = await admin.fetchOffsets({ groupId, topics: ['paid'] });
    return partitions.find(({ partition }) => partition === 0).offset;
  } finally {
    await admin.disconnect();
  }
}

describeWith(HAS_KAFKA_MOCK, INSTALL_KAFKA_MOCK)("a message over Kafka's mock cluster", () => {
  const address = useBroker(startKafkaMock);
  sharedSuite(messageWire(address));
  eventSuite(address);

  class Receipt {
    id = 1;
    secret = 'hunter2';
    toString() {
      return JSON.stringify({ id: this.id });
    }
  }

  it.each([
    ['a reply', () => new Receipt()],
    ["a record's value", () => ({ key: 'receipt', value: new Receipt() })],
  ])('replays the text that the class of %s makes of it', async (_name, reply) => {
    @Controller()
    class Payments {
      @Idempotent() @MessagePattern('pay') pay() {
        return reply();
      }
    }
    const { ask, events } = await startMicroservice(await address(), { controllers: [Payments] });
    const paid = { value: { id: 1 } };
    expect([await ask('pay', EVENT), await ask('pay', EVENT)]).toEqual([paid, paid]);
    expect(events).toEqual(['ran', 'replayed']);
  });

  it('keys an event without a key by its position, so that it runs once when fetched again', async () => {
    const keys: string[] = [];
    const { emit, count, app } = await startListener(await address(), ({ attempt }) =>
      keys.push(attempt.key!),
    );
    for (const _ of [1, 2]) await emit(record({ order: 42 }));
    await eventually(() => expect(count('ran')).toBe(2));
    app.unwrap<any>()[1].seek({ topic: 'paid', partition: 0, offset: '0' });
    await eventually(() => expect(count('replayed')).toBe(2));
    expect(keys).toEqual(['paid/0/0', 'paid/0/1']);
  });

  it.each([
    ['another payload', record({ ...EVENT, order: 43 }, 'a')],
    ['another record key', record(EVENT, 'b')],
  ])('passes over an event with %s, and logs its offset', async (_name, second) => {
    const listener = await startListener(await address());
    await listener.emit(record(EVENT, 'a'));
    await listener.emit(second);
    await eventually(async () => expect(await committedBy(listener)).toBe('2'));
    expect(listener.events).toEqual(['ran', 'mismatch', 'dropped']);
    expect(listener.errors).toEqual([expect.stringContaining('offset paid/0/1')]);
  });

  it('passes over an event whose outcome is unknown, and keeps it listed', async () => {
    const listener = await startListener(await address(), () => {
      throw new Error('The provider hung up.');
    });
    await listener.emit(record(EVENT));
    await eventually(async () => expect(await committedBy(listener)).toBe('1'));
    expect(listener.events).toEqual(['unknown', 'unknown', 'dropped']);
    expect((await listener.service.listUnknown()).records).toHaveLength(1);
  });

  it('runs an event again whose handler threw KafkaRetriableException', async () => {
    const { emit, events } = await startListener(await address(), ({ run }) => {
      if (run === 1) throw new KafkaRetriableException('Not yet.');
    });
    await emit();
    await eventually(() => expect(events).toEqual(['released', 'ran']));
  });

  it('runs a request again whose handler threw KafkaRetriableException', async () => {
    let runs = 0;
    @Controller()
    class Payments {
      @Idempotent() @MessagePattern('pay') pay() {
        if (++runs === 1) throw new KafkaRetriableException('Not yet.');
        return { id: runs };
      }
    }
    const { ask } = await startMicroservice(await address(), { controllers: [Payments] });
    expect(await ask('pay', EVENT)).toEqual({ value: { id: 2 } });
  });

  it('commits a duplicate for an app that commits by hand, and no event that ran', async () => {
    const listener = await startListener(await address(), undefined, {
      server: { run: { autoCommit: false } },
    });
    for (const key of ['k', 'k', 'other']) await listener.emit(record({ idempotencyKey: key }));
    await eventually(() => expect(listener.events).toEqual(['ran', 'replayed', 'ran']));
    await eventually(async () => expect(await committedBy(listener)).toBe('2'));
  });

  it("holds a handler's commit back until its steps have finished", async () => {
    const mail = pausedWork();
    const listener = await startListener(
      await address(),
      async ({ context, attempt }) => {
        await context.getConsumer().commitOffsets([{ topic: 'paid', partition: 0, offset: '1' }]);
        await attempt.step('mail', mail.run);
      },
      { route: { steps: true }, server: { run: { autoCommit: false } } },
    );
    await listener.emit(record(EVENT));
    await mail.started;
    const meanwhile = await committedBy(listener);
    mail.end();
    expect(meanwhile).toBe('-1');
    await eventually(async () => expect(await committedBy(listener)).toBe('1'));
  });

  it.each([
    ['runs in each of two groups that name their consumer', 'mail', ['ran']],
    ['is refused aloud in a second group that does not', undefined, ['mismatch', 'dropped']],
  ])('an event of a RegExp pattern %s', async (_name, consumer, events) => {
    const cluster = await address();
    const backend = new MemoryBackend();
    const setup = { pattern: /^paid$/, options: { backend, consumer: undefined } };
    const first = await startListener(cluster, undefined, setup);
    await first.emit();
    await eventually(() => expect(first.events).toEqual(['ran']));
    const second = await startListener(
      { ...cluster, clientOptions: { producerOnlyMode: true } },
      undefined,
      {
        ...setup,
        route: { consumer },
        server: { consumer: { ...cluster.options.consumer, groupId: 'mail' } },
      },
    );
    await eventually(() => expect(second.events).toEqual(events));
  });

  it.each([
    ['runs in each of two groups that name their consumer', 'mail', ['ran']],
    ['is refused aloud in a second group that does not', undefined, ['mismatch', 'dropped']],
  ])('an event that goes to a @MessagePattern() %s', async (_name, consumer, events) => {
    @Controller()
    class Listeners {
      @Idempotent() @MessagePattern('paid') paid() {}
    }
    const cluster = await address();
    const backend = new MemoryBackend();
    const serviceOf = (groupId: string, name?: string) =>
      startListener({ ...cluster, clientOptions: { producerOnlyMode: true } }, undefined, {
        controllers: [Listeners],
        options: { backend, consumer: name },
        server: { consumer: { ...cluster.options.consumer, groupId } },
      });
    const first = await serviceOf('billing');
    await first.emit();
    await eventually(() => expect(first.events).toEqual(['ran']));
    const second = await serviceOf('mail', consumer);
    await eventually(() => expect(second.events).toEqual(events));
  });

  it('lets a rebalance go ahead while an event waits, and runs the event once', async () => {
    const cluster = { ...(await address()), clientOptions: { producerOnlyMode: true } };
    const store = storeWithOutages();
    const setup = {
      options: { backend: store.backend },
      providers: answeringFilter().providers,
      server: {
        consumer: { ...cluster.options.consumer, sessionTimeout: 6000 },
        run: { partitionsConsumedConcurrently: 1 },
      },
    };
    const first = await startListener(cluster, undefined, setup);
    const [kafka, consumer] = first.app.unwrap<any>();
    const rejoined = jest.fn();
    consumer.on(consumer.events.GROUP_JOIN, rejoined);
    store.isAway = true;
    await first.emit();
    await eventually(() => expect(first.events).toContain('storeUnavailable'));
    // A second member, which reads nothing and leaves again.
    const joiner = kafka.consumer({ ...setup.server.consumer, groupId: 'billing-server' });
    closeLater({ close: () => joiner.disconnect() });
    await joiner.subscribe({ topic: 'paid' });
    joiner.on(joiner.events.GROUP_JOIN, () => joiner.pause([{ topic: 'paid' }]));
    await joiner.run({ eachMessage: async () => undefined });
    await eventually(() => expect(rejoined).toHaveBeenCalled());
    await joiner.disconnect();
    store.isAway = false;
    await eventually(() => expect(first.received).toEqual([EVENT]));
    expect(first.dropped).toEqual([]);
  });

  it('stays in its group while an event waits', async () => {
    const store = storeWithOutages();
    const { app, emit, count } = await startListener(await address(), undefined, {
      options: { backend: store.backend },
      // With its only worker waiting, the consumer fetches nothing and sends no heartbeat itself.
      server: { run: { partitionsConsumedConcurrently: 1 } },
    });
    const heartbeat = jest.fn();
    const consumer = app.unwrap<any>()[1];
    store.isAway = true;
    await emit();
    await eventually(() => expect(count('storeUnavailable')).toBe(1));
    consumer.on(consumer.events.HEARTBEAT, heartbeat);
    await eventually(() => expect(heartbeat.mock.calls.length).toBeGreaterThan(3));
    store.isAway = false;
    await eventually(() => expect(count('ran')).toBe(1));
  });

  it('shuts down while an event waits, and leaves it uncommitted whatever a filter does', async () => {
    const cluster = await address();
    const store = storeWithOutages();
    const setup = {
      options: { backend: store.backend, shutdownTimeoutMs: 50 },
      providers: answeringFilter().providers,
      // The mock lets nobody join a group that somebody has left for nearly this long.
      server: { consumer: { ...cluster.options.consumer, sessionTimeout: 4000 } },
    };
    const first = await startListener(cluster, undefined, setup);
    store.isAway = true;
    await first.emit();
    await eventually(() => expect(first.events).toContain('storeUnavailable'));
    await first.close();
    store.isAway = false;
    const producer = { ...cluster, clientOptions: { producerOnlyMode: true } };
    const second = await startListener(producer, undefined, setup);
    await eventually(() => expect(second.received).toEqual([EVENT]));
    expect([first.received, first.dropped]).toEqual([[], []]);
  });
});
