import { createHmac, randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { Controller, NotFoundException, Post } from '@nestjs/common';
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

test('the first app answers as its table says', async () => {
  const { AppModule } = await recipe('start.md', 'PaymentsController');
  const { send } = await startApp({ options: false, imports: [AppModule] });
  const page = readFileSync('docs/start.md', 'utf8');
  const rows = [...page.matchAll(/^\| `(\w)` +\| `(\w+)` +\| (\d+) +\| (The saved)?/gm)];
  expect(rows).toHaveLength(7);
  for (const [, key, card, status, isReplay] of rows) {
    expect(await send('/payments', { key, body: { card } })).toMatchObject({
      status: Number(status),
      replayed: Boolean(isReplay),
    });
  }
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
  const { PaymentsController } = await recipe('modes.md', "onUnknown: 'rerun'");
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
  const { PaymentsController } = await recipe('modes.md', "onUnknown: 'rerun'");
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

async function startWebhook(markPaid: (id: string) => unknown) {
  const { WebhooksController } = await recipe('http.md', 'SignatureGuard', {
    process: { env: { WEBHOOK_SECRET: 'real' } },
  });
  const { send } = await startApp({
    rawBody: true,
    controllers: [WebhooksController],
    providers: [{ provide: 'ORDERS', useValue: { markPaid } }],
  });
  return (secret, delivery) => {
    const body = JSON.stringify({ id: 'evt_1', orderId: 'o1', delivery });
    return send('/webhooks/cards', {
      body,
      headers: { 'x-signature': createHmac('sha256', secret).update(body).digest('hex') },
    });
  };
}

test('the webhook example ignores a forgery and replays a redelivery', async () => {
  const paid: string[] = [];
  const deliver = await startWebhook((id) => paid.push(id));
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

test('the webhook example runs the redelivery of an event that came before its order', async () => {
  const payments = new Map<string, number>();
  const deliver = await startWebhook((id) => {
    if (!payments.has(id)) throw new NotFoundException();
    payments.set(id, payments.get(id)! + 1);
  });
  expect((await deliver('real', 1)).status).toBe(404);
  payments.set('o1', 0);
  expect([await deliver('real', 2), await deliver('real', 3)]).toMatchObject([
    { status: 201, replayed: false },
    { status: 201, replayed: true },
  ]);
  expect(payments.get('o1')).toBe(1);
});

test('the useClass example gives the module its options', async () => {
  const { idempotency } = await recipe('options.md', 'useClass');
  const { send } = await startApp({
    options: false,
    imports: [idempotency],
    controllers: [Counter],
  });
  const headers = { 'x-request-key': 'k' };
  await send('/', { headers });
  expect(await send('/', { headers })).toMatchObject({ replayed: true, json: { run: 1 } });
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

test('the payout example leaves a failed transfer unknown, with its error', async () => {
  const { payOut } = await recipe('service.md', 'function payOut');
  const { service } = await startApp({});
  const transfer = () => Promise.reject(new Error('The bank hung up.'));
  await expect(payOut(service, 'p1', transfer)).rejects.toThrow('The bank hung up.');
  await expect(payOut(service, 'p1', transfer)).rejects.toThrow('Payout p1: unknown');
  expect((await service.listUnknown()).records).toMatchObject([{ error: 'The bank hung up.' }]);
});
