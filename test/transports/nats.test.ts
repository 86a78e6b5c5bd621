import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { expect, it } from '@jest/globals';
import { connect, headers } from '@nats-io/transport-node';
import { Controller } from '@nestjs/common';
import { MessagePattern, NatsRecordBuilder, Transport } from '@nestjs/microservices';
import { Idempotent } from 'nestjs-idempotency-keys';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';
import { findProgram, freePort } from '../support/programs.js';
import { closeLater, startMicroservice } from './wires.js';

const SERVER = findProgram('nats-server');

describeWith(SERVER, 'apt-get install nats-server')('a message over NATS', () => {
  async function start() {
    const port = await freePort();
    const server = spawn(SERVER!, ['-a', '127.0.0.1', '-p', String(port)], { stdio: 'ignore' });
    closeLater({ close: () => server.kill('SIGKILL') && once(server, 'exit') });
    const options = { servers: [`127.0.0.1:${port}`] };
    await eventually(async () => (await connect(options)).close());

    let runs = 0;
    @Controller()
    class Orders {
      @Idempotent()
      @MessagePattern('orders.*')
      change() {
        return ++runs;
      }
    }
    const { app, ask } = await startMicroservice(
      { transport: Transport.NATS, options },
      { controllers: [Orders] },
    );
    // The broker must have the subscription before the first message.
    await app.unwrap<any>().flush();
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

  it('takes a quoted key without its parameters', async () => {
    const send = await start();
    expect([await send({ 'idempotency-key': '"k";v=1' }), await send({})]).toEqual([1, 1]);
  });
});
