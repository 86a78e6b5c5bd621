import { strict as assert } from 'node:assert';
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { promisify } from 'node:util';
import { inFlight, newKeys, order } from '../workload.js';
import { decorate, load, moduleOf, openBackend, openService, OURS } from './libraries.js';
import { serve, watch } from './serve.js';

/** Times `count` fresh keys and then their replays. `send` resolves to the result. */
async function freshAndReplayed(count, send, payments) {
  const keys = newKeys(count);
  const measured = await watch(async () => {
    for (let pass = 0; pass < 2; pass++) {
      await inFlight(32, count, async (at) => assert.ok((await send(keys[at])).id));
    }
  });
  assert.equal(payments.runs, count);
  return measured;
}

class Payments {
  runs = 0;

  async pay({ text }) {
    return { id: ++this.runs, text };
  }
}

/** Each takes the number of calls, and the bytes of a call's argument and of its result. */
serve({
  async method(count, bytes) {
    decorate(Payments, 'pay', load(OURS).IdempotentMethod({ scope: 'pay', key: ({ key }) => key }));
    const payments = new Payments();
    await openService(openBackend(), {}, [{ provide: Payments, useValue: payments }]);
    const text = JSON.stringify(order(bytes));
    return freshAndReplayed(
      count,
      (key) => nextTurn().then(() => payments.pay({ key, text })),
      payments,
    );
  },

  async grpc(count, bytes, port) {
    const { GrpcMethod, Transport } = load('@nestjs/microservices');
    const grpc = load('@grpc/grpc-js');
    decorate(Payments, 'pay', GrpcMethod('Payments', 'Pay'), load(OURS).Idempotent());
    load('@nestjs/common').Controller()(Payments);
    const imports = [load(OURS).IdempotencyModule.forRoot({ backend: openBackend() })];
    const url = `127.0.0.1:${port}`;
    const protoPath = join(import.meta.dirname, 'payments.proto');
    const app = await load('@nestjs/core').NestFactory.createMicroservice(
      moduleOf({ imports, controllers: [Payments] }),
      {
        transport: Transport.GRPC,
        options: { url, protoPath, package: 'bench' },
        logger: ['error'],
      },
    );
    await app.listen();

    const { bench } = grpc.loadPackageDefinition(load('@grpc/proto-loader').loadSync(protoPath));
    const client = new bench.Payments(url, grpc.credentials.createInsecure());
    const pay = promisify(client.pay.bind(client));
    const text = JSON.stringify(order(bytes));
    const send = (key) => {
      const metadata = new grpc.Metadata();
      metadata.set('idempotency-key', key);
      return pay({ text }, metadata);
    };
    return freshAndReplayed(count, send, app.get(Payments));
  },
});
