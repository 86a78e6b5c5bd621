import { credentials, loadPackageDefinition, Metadata, status } from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import { describe, expect, it } from '@jest/globals';
import { Controller, type Type } from '@nestjs/common';
import { GrpcMethod, Payload, RpcException, Transport } from '@nestjs/microservices';
import { Idempotent } from 'nestjs-idempotency-keys';
import { eventually } from '../support/eventually.js';
import { pausedWork } from '../support/latch.js';
import { freePort } from '../support/programs.js';
import { storeWithOutages } from './listeners.js';
import { ORDER, shopOn } from './payments.js';
import { sharedSuite } from './shared-suite.js';
import { closeLater, startServer, type Reply, type Setup, type Wire } from './wires.js';

const protoPath = 'test/transports/payments.proto';
const { Payments } = loadPackageDefinition(loadSync(protoPath, { longs: String })).shop as any;

function metadataOf(entries: Record<string, string | Buffer>) {
  const metadata = new Metadata();
  for (const [name, value] of Object.entries(entries)) metadata.set(name, value);
  return metadata;
}

function replyFor({ code, details: message, metadata }): Reply {
  const { date: _, ...trailers } = metadata.getMap();
  const refusal = trailers['idempotency-code']?.replace('IDEMPOTENCY_', '');
  return {
    error: { status: code, message, trailers },
    code: message === 'Declined' ? 'DECLINED' : refusal,
  };
}

async function start(handlers: Type, setup?: Setup, loader = {}) {
  const url = `127.0.0.1:${await freePort()}`;
  const { service } = await startServer(
    { transport: Transport.GRPC, options: { url, package: 'shop', protoPath, loader } },
    { ...setup, controllers: [handlers] },
  );
  const client = new Payments(url, credentials.createInsecure(), { 'grpc.enable_http_proxy': 0 });
  closeLater(client);
  const pay = ({ metadata = {}, ...order }: any) =>
    new Promise<Reply>((resolve) => {
      client.pay(order, metadataOf(metadata), (error, value) =>
        // A copy, since the decoded message has a prototype of its own.
        resolve(error ? replyFor(error) : { value: JSON.parse(JSON.stringify(value)) }),
      );
    });
  return { service, pay, client };
}

const wire: Wire = {
  kind: 'message',
  operation: 'Payments/Pay',
  plainArguments: 3,
  Handlers: () => Controller(),
  Pay: () => GrpcMethod('Payments', 'Pay'),
  Input: (...pipes) => Payload(...pipes),
  decline: (details) =>
    new RpcException({ code: status.FAILED_PRECONDITION, message: 'Declined', ...details }),
  start,
};

describe('a unary gRPC method', () => {
  sharedSuite(wire);
  const shop = shopOn(wire);
  const keyed = (entries = {}) => ({
    amount: 45,
    metadata: { 'idempotency-key': 'k', ...entries },
  });
  const PAID = { value: { id: 1 } };

  it('takes its key from metadata, also where the loader fills in an empty field', async () => {
    const { pay } = await shopOn({
      ...wire,
      start: (handlers, setup) => start(handlers, setup, { defaults: true }),
    })();
    expect([await pay(keyed()), await pay(keyed()), await pay(ORDER)]).toEqual([PAID, PAID, PAID]);
  });

  it('takes its key from the field where the loader keeps the case of names', async () => {
    const { pay } = await shopOn({
      ...wire,
      start: (handlers, setup) => start(handlers, setup, { keepCase: true }),
    })();
    expect([await pay(ORDER), await pay(keyed())]).toEqual([PAID, PAID]);
  });

  it.each([
    ['Long', {}],
    ['String', { longs: String }],
  ])('compares and replays bytes, and 64-bit numbers loaded as %s', async (_name, loader) => {
    let runs = 0;
    @Controller()
    class Echo {
      @Idempotent() @GrpcMethod('Payments', 'Pay') pay({ items, scan }) {
        return { id: ++runs, items, scan };
      }
    }
    const { pay } = await start(Echo, {}, loader);
    const fields = { items: ['9007199254740993'], scan: Buffer.from([0xff]) };
    const order = { ...ORDER, ...fields };
    const echoed = { value: { id: 1, items: fields.items, scan: fields.scan.toJSON() } };
    expect([await pay(order), await pay(order)]).toEqual([echoed, echoed]);
    expect((await pay({ ...order, items: ['9007199254740992'] })).code).toBe('PAYLOAD_MISMATCH');
  });

  it('finishes and saves for a client that has cancelled its call', async () => {
    const work = pausedWork();
    let served: { cancelled: boolean };
    @Controller()
    class Slow {
      @Idempotent() @GrpcMethod('Payments', 'Pay') pay(_order, _metadata, call) {
        served = call;
        return work.run().then(() => ({ id: 1 }));
      }
    }
    const { pay, client } = await start(Slow);
    const call = client.pay(ORDER, () => undefined);
    await work.started;
    call.cancel();
    await eventually(() => expect(served.cancelled).toBe(true));
    work.end();
    await eventually(async () => expect(await pay(ORDER)).toEqual(PAID));
  });

  it.each([
    ['authorization', 'Bearer a', 'Bearer b'],
    ['token-bin', Buffer.from([0xfe]), Buffer.from([0xff])],
  ])('keeps apart callers who differ in %s', async (name, ann, bob) => {
    const { pay } = await shop();
    expect(await pay(keyed({ [name]: ann }))).toEqual(PAID);
    expect(await pay(keyed({ [name]: bob }))).toMatchObject({
      code: 'CALLER_MISMATCH',
      error: { status: status.FAILED_PRECONDITION },
    });
    expect(await pay(keyed({ [name]: ann }))).toEqual(PAID);
  });

  it('refuses with a status that tells whether and when to retry', async () => {
    const work = pausedWork();
    const store = storeWithOutages();
    const { pay } = await shop(() => work.run().then(() => Promise.reject(new Error('Lost.'))), {
      options: { backend: store.backend },
    });
    const refusalOf = async (order: object) => {
      const { code, error } = await pay(order);
      return [code, status[error.status], error.trailers['grpc-retry-pushback-ms']];
    };
    const first = pay(ORDER);
    await work.started;
    const refusals = [await refusalOf(ORDER)];
    work.end();
    await first;
    for (const order of [ORDER, { ...ORDER, amount: 9 }, {}]) refusals.push(await refusalOf(order));
    store.isAway = true;
    refusals.push(await refusalOf(ORDER));
    store.isAway = false;
    expect(refusals).toEqual([
      ['IN_PROGRESS', 'ABORTED', '1000'],
      ['OUTCOME_UNKNOWN', 'ABORTED', '10000'],
      ['PAYLOAD_MISMATCH', 'FAILED_PRECONDITION', undefined],
      ['KEY_MISSING', 'INVALID_ARGUMENT', undefined],
      ['STORE_UNAVAILABLE', 'UNAVAILABLE', '1000'],
    ]);
  });

  it('replays a deliberate error with its status and its metadata', async () => {
    const trailers = { reason: 'no funds', 'detail-bin': Buffer.from([0xff]) };
    const { pay, runs } = await shop(() =>
      Promise.reject(wire.decline({ code: status.NOT_FOUND, metadata: metadataOf(trailers) })),
    );
    const first = await pay(ORDER);
    expect(first.error).toMatchObject({ status: status.NOT_FOUND, trailers });
    expect([await pay(ORDER), runs()]).toEqual([first, 1]);
  });

  it.each(['UNAVAILABLE', 'INTERNAL', 'DEADLINE_EXCEEDED'])(
    'leaves the outcome unknown after the status %s',
    async (name) => {
      const { pay, runs } = await shop(() => Promise.reject(wire.decline({ code: status[name] })));
      expect((await pay(ORDER)).error.status).toBe(status[name]);
      expect([(await pay(ORDER)).code, runs()]).toEqual(['OUTCOME_UNKNOWN', 1]);
    },
  );
});
