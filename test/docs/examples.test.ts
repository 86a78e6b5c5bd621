import { createHmac, randomBytes } from 'node:crypto';
import { expect, test } from '@jest/globals';
import { Controller, Post } from '@nestjs/common';
import { Idempotent } from 'nestjs-idempotency-keys';
import { startApp } from '../support/app.js';
import { recipe } from '../support/recipe.js';

@Controller()
class Counter {
  private runs = 0;
  @Post() @Idempotent() count() {
    return { run: ++this.runs };
  }
}

test("the README's app charges once", async () => {
  const { AppModule } = await recipe('../README.md', 'PaymentsController');
  const { send } = await startApp({ options: false, imports: [AppModule] });
  const pay = async (key) => (await send('/payments', { key, body: { amount: 45 } })).json.charge;
  expect([await pay('a'), await pay('a'), await pay('b')]).toEqual([1, 1, 2]);
});

/** A provider that drops repeats of a key, loses its first answer, and cannot be reached for a negative amount. */
function provider() {
  const charges = new Map<string, { id: string }>();
  return {
    charges,
    async charge(amount: number, { idempotencyKey }) {
      if (amount < 0) throw new Error('connection refused');
      if (charges.has(idempotencyKey)) return charges.get(idempotencyKey);
      charges.set(idempotencyKey, { id: `ch_${charges.size + 1}` });
      throw new Error('socket hang up');
    },
  };
}

test('the rerun example recovers the first charge', async () => {
  const { PaymentsController } = await recipe('errors.md', "onUnknown: 'rerun'");
  const cards = provider();
  const { send } = await startApp({
    controllers: [PaymentsController],
    providers: [{ provide: 'CARDS', useValue: cards }],
  });
  const pay = () => send('/payments', { key: 'k', body: { amount: 45 } });
  expect([await pay(), await pay()]).toMatchObject([
    { status: 500 },
    { status: 201, json: { id: 'ch_1' } },
  ]);
  expect(cards.charges.size).toBe(1);
});

test('the runbook settles a payment that was charged and frees one that was not', async () => {
  const { PaymentsController } = await recipe('errors.md', "onUnknown: 'rerun'");
  const { settlePayments } = await recipe('runbook.md', 'settlePayments');
  const cards = provider();
  const { send, service } = await startApp({
    controllers: [PaymentsController],
    providers: [{ provide: 'CARDS', useValue: cards }],
  });
  const pay = (key, amount) => send('/payments', { key, body: { amount } });
  await Promise.all([pay('charged', 45), pay('refused', -1)]);
  const findCharge = async (key) => cards.charges.get(key);

  await settlePayments(service, findCharge);
  expect((await service.listUnknown()).records).toHaveLength(2);
  await settlePayments(service, findCharge, 0);
  expect(await pay('charged', 45)).toMatchObject({
    status: 201,
    replayed: true,
    json: { id: 'ch_1' },
  });
  expect(await service.inspect({ kind: 'http', scope: '', key: 'refused' })).toBeUndefined();
});

test('the webhook example ignores a forgery and replays a redelivery', async () => {
  const { WebhooksController } = await recipe('webhooks.md', 'SignatureGuard', {
    process: { env: { WEBHOOK_SECRET: 'real' } },
  });
  const paid: string[] = [];
  const { send } = await startApp({
    rawBody: true,
    controllers: [WebhooksController],
    providers: [{ provide: 'ORDERS', useValue: { markPaid: (id) => paid.push(id) } }],
  });
  const deliver = (secret, delivery) => {
    const body = JSON.stringify({ id: 'evt_1', orderId: 'o1', delivery });
    return send('/webhooks/cards', {
      body,
      headers: { 'x-signature': createHmac('sha256', secret).update(body).digest('hex') },
    });
  };
  expect([
    await deliver('forged', 1),
    await deliver('real', 1),
    await deliver('real', 2),
  ]).toMatchObject([
    { status: 403 },
    { status: 201, replayed: false },
    { status: 201, replayed: true },
  ]);
  expect(paid).toEqual(['o1']);
});

test('the scope example keeps workspaces apart', async () => {
  const { idempotency } = await recipe('scopes.md', 'workspace');
  const signIn = (request, _response, next) => {
    Object.assign(request, { workspace: { id: request.headers.workspace }, account: { id: 1 } });
    next();
  };
  const { send } = await startApp({
    options: false,
    imports: [idempotency],
    controllers: [Counter],
    configure: (app) => app.use(signIn),
  });
  const count = async (workspace) =>
    (await send('/', { key: 'k', headers: { workspace } })).json.run;
  expect([await count('a'), await count('b'), await count('a')]).toEqual([1, 2, 1]);
});

test('the CORS example lets another origin see a replay', async () => {
  const { send } = await startApp({
    controllers: [Counter],
    configure: (app) => recipe('clients.md', 'enableCors', { app }),
  });
  const headers = { origin: 'https://shop.example' };
  await send('/', { key: 'k', headers });
  const retry = await send('/', { key: 'k', headers });
  expect(retry.replayed).toBe(true);
  expect(retry.headers).toMatchObject({
    'access-control-allow-origin': 'https://shop.example',
    'access-control-expose-headers': 'Retry-After,Idempotent-Replayed',
  });
});

test('the encryption example starts with two keys and replays', async () => {
  const IDEMPOTENCY_KEYS = [1, 2].map(() => randomBytes(32).toString('base64')).join(', ');
  const { idempotency } = await recipe('encryption.md', 'encryptionKeys', {
    process: { env: { IDEMPOTENCY_KEYS } },
  });
  const { send } = await startApp({
    options: false,
    imports: [idempotency],
    controllers: [Counter],
  });
  await send('/', { key: 'k' });
  expect(await send('/', { key: 'k' })).toMatchObject({ replayed: true, json: { run: 1 } });
});

test('the service examples do their work once', async () => {
  const { Receipts } = await recipe('service.md', 'class Receipts');
  const { payOut } = await recipe('service.md', 'function payOut');
  let runs = 0;
  const { app, service } = await startApp({
    providers: [
      Receipts,
      { provide: 'MAIL', useValue: { send: () => ({ sentAt: new Date(++runs) }) } },
    ],
  });
  const transfer = async () => `transfer ${++runs}`;
  for (let call = 0; call < 2; call++) {
    expect(await app.get(Receipts).send('o1', 'a@example.com')).toEqual({ sentAt: new Date(1) });
    expect(await payOut(service, 'p1', transfer)).toBe('transfer 2');
  }
});
