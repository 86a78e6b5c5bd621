import { describe, expect, it } from '@jest/globals';
import { Controller, Post, UseInterceptors } from '@nestjs/common';
import {
  ClientProxyFactory,
  EventPattern,
  GrpcStreamMethod,
  MessagePattern,
  RpcException,
} from '@nestjs/microservices';
import { Exclude, instanceToPlain } from 'class-transformer';
import { Idempotent } from 'nestjs-idempotency-keys';
import { catchError, EMPTY, from, lastValueFrom, Subject, tap, toArray } from 'rxjs';
import { startApp } from '../support/app.js';
import { eventually } from '../support/eventually.js';
import { pausedWork } from '../support/latch.js';
import { eventSuite, unacknowledgedSuite } from './event-suite.js';
import { sharedSuite } from './shared-suite.js';
import { messageWire, startMicroservice, tcp } from './wires.js';

const MESSAGE = { idempotencyKey: 'k' };

describe('a message over TCP', () => {
  sharedSuite(messageWire(tcp));
  eventSuite(tcp);
  unacknowledgedSuite(tcp);

  async function start(controller, serverOptions = {}) {
    return startMicroservice(await tcp(), { controllers: [controller] }, serverOptions);
  }

  it('has a record for each pattern, however an object pattern is written', async () => {
    let runs = 0;
    @Controller()
    class Orders {
      @Idempotent()
      @MessagePattern(['create', { role: 'orders', cmd: 'cancel' }])
      change() {
        return ++runs;
      }
    }
    const { ask, service } = await start(Orders);
    expect(await ask('create', MESSAGE)).toEqual({ value: 1 });
    expect(await ask({ role: 'orders', cmd: 'cancel' }, MESSAGE)).toEqual({ value: 2 });
    expect(await ask({ cmd: 'cancel', role: 'orders' }, MESSAGE)).toEqual({ value: 2 });
    const operation = '{"cmd":"cancel","role":"orders"}';
    expect(
      await service.inspect({ kind: 'message', operation, scope: '', key: 'k' }),
    ).toBeDefined();
  });

  it.each([[[1, 2, 3]], [[]], [[{ '@stream': [1, 2] }]]])(
    'replays the stream %j',
    async (values) => {
      let runs = 0;
      @Controller()
      class Exports {
        @Idempotent()
        @MessagePattern('export')
        export() {
          runs++;
          return from(values);
        }
      }
      const { client } = await start(Exports);
      const ask = () => lastValueFrom(client.send('export', MESSAGE).pipe(toArray()));
      expect([await ask(), await ask(), runs]).toEqual([values, values, 1]);
    },
  );

  it('passes an endless stream on once it outgrows maxResponseBytes, and does not keep it', async () => {
    const source = new Subject<string>();
    @Controller()
    class Exports {
      @Idempotent({ maxResponseBytes: 1000 })
      @MessagePattern('export')
      export() {
        return source;
      }
    }
    const { client, ask } = await start(Exports);
    const received: string[] = [];
    const ended = lastValueFrom(
      client.send('export', MESSAGE).pipe(tap((it) => received.push(it))),
    );
    await eventually(() => expect(source.observed).toBe(true));
    const rows = Array.from({ length: 40 }, (_, at) => `${at}`.padEnd(100));
    for (const row of rows.slice(0, 20)) source.next(row);
    await eventually(() => expect(received).toEqual(rows.slice(0, 20)));
    for (const row of rows.slice(20)) source.next(row);
    await eventually(() => expect(received).toEqual(rows));
    expect((await ask('export', MESSAGE)).code).toBe('IN_PROGRESS');
    source.complete();
    await ended;
    expect((await ask('export', MESSAGE)).code).toBe('RESPONSE_NOT_KEPT');
  });

  it('stops an endless stream in steps, where nothing may go out before the end', async () => {
    const source = new Subject<string>();
    @Controller()
    class Exports {
      @Idempotent({ maxResponseBytes: 1000, steps: true })
      @MessagePattern('export')
      export() {
        return source;
      }
    }
    const { ask, errors } = await start(Exports);
    const reply = ask('export', MESSAGE);
    await eventually(() => expect(source.observed).toBe(true));
    for (let rows = 0; rows < 20; rows++) source.next('x'.repeat(100));
    expect([source.observed, (await reply).error.status]).toEqual([false, 'error']);
    expect(errors).toEqual([expect.stringContaining('outgrown maxResponseBytes')]);
  });

  it('starts on events in their order, whatever their size', async () => {
    const order: number[] = [];
    @Controller()
    class Orders {
      @Idempotent({ consumer: 'orders' })
      @EventPattern('changed')
      changed({ idempotencyKey }) {
        order.push(idempotencyKey);
      }
    }
    const { client } = await start(Orders);
    const large = Array.from({ length: 40_000 }, () => 0);
    const events = [large, [], large, large, [], []];
    await client.connect();
    events.forEach((rows, idempotencyKey) => client.emit('changed', { idempotencyKey, rows }));
    await eventually(() => expect(order).toEqual([...events.keys()]));
  });

  it('finishes and saves for a client that hung up', async () => {
    const work = pausedWork();
    @Controller()
    class Payments {
      @Idempotent()
      @MessagePattern('pay')
      pay() {
        return from(work.run().then(() => 'paid'));
      }
    }
    const address = await tcp();
    const { ask } = await startMicroservice(address, { controllers: [Payments] });
    const impatient = ClientProxyFactory.create(address as any);
    impatient.send('pay', MESSAGE).subscribe({ error: () => undefined });
    await work.started;
    impatient.close();
    expect((await ask('pay', MESSAGE)).error).toMatchObject({
      statusCode: 409,
      code: 'IDEMPOTENCY_IN_PROGRESS',
      retryAfterSeconds: 1,
    });
    work.end();
    await eventually(async () => expect(await ask('pay', MESSAGE)).toEqual({ value: 'paid' }));
  });

  it("never replays a field that the server's own serializer hides", async () => {
    class Receipt {
      id = 1;
      @Exclude() secret = 'hunter2';
    }
    @Controller()
    class Receipts {
      @Idempotent()
      @MessagePattern('receipt')
      receipt({ plain }) {
        return plain ? { id: 2 } : new Receipt();
      }
    }
    const { ask } = await start(Receipts, { serializer: { serialize: (v) => instanceToPlain(v) } });
    expect(await ask('receipt', MESSAGE)).toEqual({ value: { id: 1 } });
    expect((await ask('receipt', MESSAGE)).code).toBe('RESPONSE_NOT_KEPT');
    await ask('receipt', { idempotencyKey: 'p', plain: true });
    expect(await ask('receipt', { idempotencyKey: 'p', plain: true })).toEqual({
      value: { id: 2 },
    });
  });

  it("compares the fields of what the server's own deserializer has given a class", async () => {
    class Decoded {
      constructor(fields) {
        Object.assign(this, fields);
      }
      toBuffer() {
        return Buffer.from(JSON.stringify(this));
      }
    }
    let runs = 0;
    @Controller()
    class Orders {
      @Idempotent()
      @MessagePattern('order')
      order() {
        return ++runs;
      }
    }
    const deserialize = ({ data, ...packet }) => ({
      ...packet,
      data: new Decoded({ ...data, lines: data.lines.map((line) => new Decoded(line)) }),
    });
    const { ask } = await start(Orders, { deserializer: { deserialize } });
    const order = (amount: number) => ask('order', { idempotencyKey: 'o1', lines: [{ amount }] });
    expect([await order(45), await order(45), await order(99)]).toMatchObject([
      { value: 1 },
      { value: 1 },
      { code: 'PAYLOAD_MISMATCH' },
    ]);
  });

  it('runs an event once, stores no value, and leaves an undecorated handler of it alone', async () => {
    const runs: string[] = [];
    @Controller()
    class Listeners {
      @Idempotent({ consumer: 'mail' })
      @EventPattern<string>('paid')
      mail() {
        runs.push('mail');
        return { secret: 'hunter2' };
      }

      @EventPattern<string>('paid')
      audit() {
        runs.push('audit');
      }
    }
    const { client, events, service } = await start(Listeners);
    for (const expected of [['ran'], ['ran', 'replayed']]) {
      client.emit('paid', MESSAGE);
      await eventually(() => expect(events).toEqual(expected));
    }
    expect(runs.sort()).toEqual(['audit', 'audit', 'mail']);
    const report = await service.inspect({
      kind: 'message',
      operation: 'paid @mail',
      scope: '',
      key: 'k',
    });
    expect(report!.result).toEqual({ value: null });
  });

  it.each([
    ['', (chain) => chain],
    [' that an interceptor swallows', catchError(() => EMPTY)],
  ])('lists an event as unknown when its handler throws an RpcException%s', async (_, operator) => {
    @Controller()
    @UseInterceptors({ intercept: (_context, next) => next.handle().pipe(operator) })
    class Listeners {
      @Idempotent({ consumer: 'mail' })
      @EventPattern<string>('paid')
      mail() {
        throw new RpcException('The mail server hung up.');
      }
    }
    const { client, service } = await start(Listeners);
    client.emit('paid', MESSAGE);
    await eventually(async () =>
      expect((await service.listUnknown()).records).toMatchObject([{ route: 'event paid' }]),
    );
  });

  it('is guarded in a hybrid app whose microservice starts first', async () => {
    let runs = 0;
    @Controller()
    class Payments {
      @Idempotent()
      @MessagePattern('pay')
      pay() {
        return ++runs;
      }
    }
    const address = await tcp();
    await startApp({
      controllers: [Payments],
      configure: (app) => app.connectMicroservice(address) && app.startAllMicroservices(),
    });
    const client = ClientProxyFactory.create(address as any);
    const ask = () => lastValueFrom(client.send('pay', MESSAGE));
    const replies = [await ask(), await ask()];
    client.close();
    expect(replies).toEqual([1, 1]);
  });

  it('refuses to start when two guarded handlers share an event', async () => {
    @Idempotent({ scope: () => 'tenant' })
    @Controller()
    class Listeners {
      @EventPattern<string>('paid') mail() {}
      @EventPattern(['refunded', 'paid']) book() {}
    }
    await expect(start(Listeners)).rejects.toThrow(
      'Listeners.mail and Listeners.book both have @Idempotent() and the pattern paid',
    );
  });

  it('refuses to start with a gRPC stream, or a method that is also a route', async () => {
    @Controller()
    class Grpc {
      @Idempotent() @GrpcStreamMethod('Payments') pay() {}
    }
    @Controller()
    class Both {
      @Idempotent() @Post() @MessagePattern('pay') pay() {}
    }
    await expect(start(Grpc)).rejects.toThrow('Grpc.pay takes a gRPC stream');
    await expect(start(Both)).rejects.toThrow(
      'Both.pay has @Idempotent() and serves more than one',
    );
  });
});
