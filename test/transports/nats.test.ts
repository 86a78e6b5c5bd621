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
  it("takes its key from a header, and is not replayed for a wildcard's other subject", async () => {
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
    const { ask } = await startMicroservice(
      { transport: Transport.NATS, options },
      { controllers: [Orders] },
    );
    const sent = headers();
    sent.set('idempotency-key', 'k');
    const message = new NatsRecordBuilder({ order: 42 }).setHeaders(sent).build();
    // The server's subscription reaches the broker in its own time.
    await eventually(async () => expect(await ask('orders.pay', message)).toEqual({ value: 1 }));
    expect(await ask('orders.pay', message)).toEqual({ value: 1 });
    expect((await ask('orders.refund', message)).code).toBe('PAYLOAD_MISMATCH');
    expect(runs).toBe(1);
  });
});
