import { fork } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { expect, it } from '@jest/globals';
import { connect, headers } from '@nats-io/transport-node';
import { Controller } from '@nestjs/common';
import { MessagePattern, NatsRecordBuilder } from '@nestjs/microservices';
import { Idempotent } from 'nestjs-idempotency-keys';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';
import { INSTALL_REDIS, REDIS_SERVER, startRedis } from '../support/redis-server.js';
import { broadcastSuite } from './broadcast-suite.js';
import { INSTALL_NATS, NATS_SERVER, startNats, useBroker } from './brokers.js';
import { eventSuite, unacknowledgedSuite } from './event-suite.js';
import { sharedSuite } from './shared-suite.js';
import { closeLater, messageWire, startMicroservice } from './wires.js';

describeWith(NATS_SERVER, INSTALL_NATS)('a message over NATS', () => {
  const address = useBroker(startNats);
  sharedSuite(messageWire(address));
  eventSuite(address);
  unacknowledgedSuite(address);
  broadcastSuite(address);

  async function start() {
    let runs = 0;
    @Controller()
    class Orders {
      @Idempotent()
      @MessagePattern('orders.*')
      change() {
        return ++runs;
      }
    }
    const { ask } = await startMicroservice(address(), { controllers: [Orders] });
    /** Gives the number of the run that answered, or the refusal's code. */
    return async (fields: Record<string, string>, subject = 'orders.pay') => {
      const sent = headers();
      for (const [name, value] of Object.entries({ 'idempotency-key': 'k', ...fields }))
        sent.set(name, value);
      const { value, code } = await ask(
        subject,
        new NatsRecordBuilder({ order: 42 }).setHeaders(sent).build(),
      );
      return value ?? code;
    };
  }

  it("takes its key from a header, and is not replayed for a wildcard's other subject", async () => {
    const send = await start();
    expect([await send({}), await send({}), await send({}, 'orders.refund')]).toEqual([
      1,
      1,
      'PAYLOAD_MISMATCH',
    ]);
    expect(await send({ 'idempotency-key': 'other' })).toBe(2);
  });

  it('keeps apart callers who differ in a credential header', async () => {
    const send = await start();
    const sendAs = (token: string) => send({ 'X-Auth-Token': token });
    expect([await sendAs('ann'), await sendAs('bob'), await sendAs('ann')]).toEqual([
      1,
      'CALLER_MISMATCH',
      1,
    ]);
  });

  it('does not keep a reply that is a record, whose copy Nest would not unwrap', async () => {
    @Controller()
    class Orders {
      @Idempotent()
      @MessagePattern('pay')
      pay() {
        return new NatsRecordBuilder({ id: 1 }).build();
      }
    }
    const { ask } = await startMicroservice(address(), { controllers: [Orders] });
    expect(await ask('pay', { idempotencyKey: 'k' })).toEqual({ value: { id: 1 } });
    expect((await ask('pay', { idempotencyKey: 'k' })).code).toBe('RESPONSE_NOT_KEPT');
  });

  it('takes a quoted key without its parameters', async () => {
    const send = await start();
    expect([await send({ 'idempotency-key': '"k";v=1' }), await send({})]).toEqual([1, 1]);
  });

  describeWith(REDIS_SERVER, INSTALL_REDIS)('in an app without shutdown hooks', () => {
    it('stops taking events at SIGTERM, and runs all that it has taken', async () => {
      const store = await startRedis();
      closeLater({ close: () => store.stop() });
      const broker = address().options;
      const settings = JSON.stringify({ broker, storePort: store.port });
      const child = fork('test/transports/signalled-process.ts', [settings], {
        execArgv: ['--import', 'tsx'],
        env: { ...process.env, TSX_TSCONFIG_PATH: 'test/tsconfig.json' },
        stdio: ['ignore', 'pipe', 'inherit', 'ipc'],
      });
      closeLater({ close: () => child.kill('SIGKILL') });
      const said = { received: 0, ran: 0, dropped: 0 };
      createInterface(child.stdout!).on('line', (line) => said[line]++);

      const sender = await connect(broker);
      closeLater(sender);
      let idempotencyKey = 0;
      const traffic = setInterval(() => {
        const event = { pattern: 'paid', data: { idempotencyKey: idempotencyKey++ } };
        sender.publish('paid', JSON.stringify(event));
      }, 10);
      closeLater({ close: () => clearInterval(traffic) });
      await eventually(() => expect(said.ran).toBeGreaterThan(0), 90_000);
      child.kill('SIGTERM');
      const [code, signal] = await once(child, 'close');
      expect(['SIGTERM', 143]).toContain(signal ?? code);
      expect([said.dropped, said.ran]).toEqual([0, said.received]);
    }, 150_000);
  });
});
