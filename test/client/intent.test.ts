import { setImmediate as nextTurn } from 'node:timers/promises';
import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { Intent, memoryStorage } from 'nestjs-idempotency-keys/client';
import { eventually } from '../support/eventually.js';
import { latch, pausedWork } from '../support/latch.js';
import { answer, loseReply, loseRequest, pass, RAMEN, startShop } from './shop.js';

const PAID = { state: 'done', status: 201, body: { run: 1, ...RAMEN } };
const ONCE = { waitMs: 0 };

/** An asynchronous storage. Each `open()` is the app after a restart, or one more part of it. */
function device(defaults = {}) {
  const entries = new Map<string, string>();
  const limits = { room: Infinity, broken: false };
  const storage = {
    getItem: async (id) => (await nextTurn(), entries.get(id) ?? null),
    removeItem: async (id) => (await nextTurn(), entries.delete(id)),
    async setItem(id, text) {
      await nextTurn();
      if (limits.broken || text.length > limits.room) throw new Error('Disk full');
      entries.set(id, text);
    },
  };
  const open = (options = {}) =>
    new Intent('checkout', { user: () => null, storage: { ...storage }, ...defaults, ...options });
  return { entries, limits, open };
}

afterEach(() => void jest.restoreAllMocks());

describe('an intent', () => {
  it('has one key and one effect for taps at once, later and after a restart', async () => {
    const shop = await startShop();
    const { open } = device();
    const intent = open();
    const taps = [intent, intent, open(), open()].map((one) => one.send(shop.url, RAMEN));
    expect(await Promise.all(taps)).toMatchObject(Array(4).fill(PAID));

    const sent = shop.requests.length;
    expect(await open().send(shop.url, RAMEN)).toMatchObject(PAID);
    expect(await open().resume()).toMatchObject({ ...PAID, request: { body: RAMEN } });
    expect([shop.runs, shop.keys().length, shop.requests.length]).toEqual([1, 1, sent]);
  });

  it('starts anew only after clear(), and never gives one order the receipt of another', async () => {
    const shop = await startShop();
    const { open, entries } = device();
    const intent = open();
    expect([await intent.resume(), await intent.peek()]).toEqual([undefined, undefined]);
    await intent.send(shop.url, { dish: 'ramen', card: 'good' });
    expect((await intent.send(shop.url, { card: 'good', dish: 'ramen' })).state).toBe('done');
    await expect(intent.send(shop.url, RAMEN)).rejects.toMatchObject({ code: 'ALREADY_DONE' });

    expect([await intent.clear(), entries.size]).toEqual([true, 0]);
    expect(await intent.send(shop.url, RAMEN)).toMatchObject({ body: { run: 2 } });
  });

  it('neither sends another request nor clears while it is pending', async () => {
    const shop = await startShop();
    const { open } = device();
    shop.mishaps.push(loseReply);
    expect(await open().send(shop.url, RAMEN, ONCE)).toMatchObject({ reason: 'waiting' });
    expect(await open().send(shop.url, { dish: 'tea' })).toMatchObject({
      state: 'pending',
      reason: 'other-request',
      request: { body: RAMEN },
    });
    expect([await open().clear(), shop.requests.length]).toEqual([false, 1]);
    expect(await open().resume()).toMatchObject(PAID);
  });

  it('takes a new key after a refusal', async () => {
    const shop = await startShop();
    const intent = device().open();
    expect(await intent.send(shop.url, {})).toMatchObject({ state: 'refused', status: 400 });
    expect(await intent.send(shop.url, { ...RAMEN, card: 'declined' })).toMatchObject({
      state: 'refused',
      body: { declined: true },
    });
    expect((await intent.send(shop.url, RAMEN)).state).toBe('done');
    expect([shop.keys().length, shop.requests.length]).toEqual([3, 3]);
  });

  it('is refused when both halves of a double tap are rejected', async () => {
    const shop = await startShop();
    const { open } = device();
    await Promise.all([open().send(shop.url, {}), open().send(shop.url, {})]);
    expect(await open().peek()).toMatchObject({ state: 'refused', status: 400 });
  });

  it.each([
    ['a lost request', loseRequest],
    ['a lost reply', loseReply],
    ['a reply that never comes', () => undefined],
    ['a body that breaks off', (_, res) => res.writeHead(201).write('{', () => res.destroy())],
    ['a body that stalls', (_, res) => res.writeHead(201).write('{')],
    ...[408, 425, 429, 500, 502].map((status) => [`a ${status}`, answer(status)]),
  ] as [string, any][])('retries after %s', async (_, mishap) => {
    const shop = await startShop();
    shop.mishaps.push(mishap);
    const outcome = await device().open({ timeoutMs: 1000 }).send(shop.url, RAMEN);
    expect(outcome).toMatchObject(PAID);
    expect([shop.keys(), shop.runs]).toEqual([[outcome.key], 1]);
  });

  it('waits as long as Retry-After says, and reports each retry', async () => {
    const shop = await startShop();
    shop.mishaps.push(answer(503, { 'Retry-After': '1' }));
    const onRetry = jest.fn();
    expect(await device().open().send(shop.url, RAMEN, { onRetry })).toMatchObject(PAID);
    expect(shop.requests[1]!.at - shop.requests[0]!.at).toBeGreaterThan(950);
    expect(onRetry.mock.calls).toMatchObject([[{ status: 503, retryAfterMs: 1000 }]]);
  });

  it("is pending at once if Retry-After, by the server's clock, is past waitMs", async () => {
    const shop = await startShop();
    const [now, then] = ['00', '05'].map((minute) => `Mon, 01 Jan 2001 00:${minute}:00 GMT`);
    shop.mishaps.push(answer(429, { Date: now, 'Retry-After': then }));
    expect(await device().open().send(shop.url, RAMEN)).toMatchObject({ retryAfterMs: 300_000 });
    expect(shop.requests).toHaveLength(1);
  });

  it("stays pending while the outcome is unknown, and gets the operator's answer", async () => {
    const shop = await startShop();
    const intent = device().open(ONCE);
    shop.work = () => Promise.reject(new Error('The processor is down.'));
    const { key } = await intent.send(shop.url, RAMEN);
    expect(await intent.resume()).toMatchObject({ code: 'IDEMPOTENCY_OUTCOME_UNKNOWN' });
    const record = await shop.service.inspect({ kind: 'http', scope: '', key });
    await shop.service.resolve(record!, { status: 201, body: { id: 7 } });
    expect(await intent.resume()).toMatchObject({ state: 'done', body: { id: 7 } });
  });

  it.each([200, 400])('goes by the code when a filter gives each error a %i', async (status) => {
    const filter = {
      catch: (error, host) =>
        host.switchToHttp().getResponse().status(status).json({ error: error.response }),
    };
    const shop = await startShop({ configure: (app) => app.useGlobalFilters(filter) });
    const work = pausedWork();
    shop.work = work.run;
    let first: Promise<unknown> | undefined;
    const intent = device().open({
      // Plays a proxy that repeats a slow request by itself.
      async fetch(url, init) {
        first ??= fetch(url, { ...init, signal: null });
        await work.started;
        return fetch(url, init);
      },
    });
    const outcome = await intent.send(shop.url, RAMEN, ONCE);
    work.end();
    await first;
    expect(outcome).toMatchObject({ reason: 'waiting', code: 'IDEMPOTENCY_IN_PROGRESS' });
    expect(await intent.resume()).toMatchObject(PAID);
  });

  it("is done with a reply in which the user's text looks like a refusal", async () => {
    const shop = await startShop();
    const order = { dish: 'IDEMPOTENCY_IN_PROGRESS' };
    const outcome = await device().open().send(shop.url, order);
    expect(outcome).toMatchObject({ state: 'done', status: 201, body: { run: 1, ...order } });
  });

  it('is done, with no body, when the reply was not kept', async () => {
    const shop = await startShop({ options: { maxResponseBytes: 1024 } });
    shop.mishaps.push(loseReply);
    const outcome = await device()
      .open()
      .send(shop.url, { dish: 'x'.repeat(5000) });
    expect(outcome).toMatchObject({ state: 'done', status: 410, body: undefined });
  });

  it.each([
    ['a redirect to a sign-in page', answer(302, { Location: '/' })],
    ['a 410 without a code', answer(410)],
  ])('takes %s for no answer', async (_, mishap) => {
    const shop = await startShop({ configure: (app) => app.use(answer(200)) });
    shop.mishaps.push(mishap, mishap);
    expect(await device().open().send(shop.url, RAMEN)).toMatchObject({ reason: 'unconfirmed' });
  });
});

describe('after an unanswered send', () => {
  it("a guard's 401 is not final, and fresh credentials get the receipt", async () => {
    const shop = await startShop();
    let token = 'ann-secret';
    const { open, entries } = device({
      user: () => 'ann',
      headers: async () => ({ Authorization: `Bearer ${token}` }),
    });
    shop.mishaps.push(loseReply);
    await open().send(shop.url, RAMEN, ONCE);
    token = 'expired';
    expect(await open().resume()).toMatchObject({ reason: 'unconfirmed', status: 401 });
    expect([...entries].join()).not.toMatch(/secret|expired|Bearer/);

    token = 'ann-2';
    expect(await open().send(shop.url, RAMEN)).toMatchObject(PAID);
    expect(shop.requests.at(-1)!.authorization).toBe('Bearer ann-2');
  });

  it('a 401 is not final either while the send of another tab is on its way', async () => {
    const shop = await startShop();
    const { open } = device();
    const [first, work] = [pausedWork(), pausedWork()];
    shop.mishaps.push((_, response) => first.run().then(() => response.writeHead(401).end()));
    shop.work = work.run;
    const rejected = open().send(shop.url, RAMEN, ONCE);
    await first.started;
    const paid = open().resume();
    await work.started;
    first.end();
    expect(await rejected).toMatchObject({ state: 'pending', status: 401 });
    work.end();
    expect(await paid).toMatchObject(PAID);
  });

  it('a decline is final once it is replayed', async () => {
    const shop = await startShop();
    shop.mishaps.push(loseRequest);
    const outcome = await device()
      .open()
      .send(shop.url, { ...RAMEN, card: 'declined' });
    expect([outcome.state, shop.requests.length, shop.runs]).toEqual(['refused', 3, 1]);
  });

  it('a caller mismatch is not final, even if nothing is known of the first send', async () => {
    const shop = await startShop();
    const intent = device().open({
      // Plays a proxy that repeats a request by itself.
      async fetch(url, init) {
        await fetch(url, { ...init, headers: [...init.headers, ['cookie', 'guest=1']] });
        return fetch(url, init);
      },
    });
    expect(await intent.send(shop.url, RAMEN)).toMatchObject({
      state: 'pending',
      code: 'IDEMPOTENCY_CALLER_MISMATCH',
    });
  });

  it.each([1, -1])('nothing is sent once the clock has moved by %d × maxAgeMs', async (sign) => {
    const shop = await startShop();
    const intent = device().open({ maxAgeMs: 3_600_000 });
    shop.mishaps.push(loseReply);
    await intent.send(shop.url, RAMEN, ONCE);
    const clock = jest.spyOn(Date, 'now').mockReturnValue(Date.now() + sign * 3_700_000);
    expect(await intent.send(shop.url, RAMEN)).toMatchObject({ reason: 'expired' });
    expect([await intent.clear(), shop.requests.length]).toEqual([false, 1]);
    clock.mockRestore();
    expect([await intent.clear({ force: true }), await intent.peek()]).toEqual([true, undefined]);
  });
});

describe('two tabs', () => {
  /** A send that stops before its retry, until `go()`. */
  function waitingTab(intent: Intent, url: string) {
    const retry = pausedWork();
    let sends = 0;
    const headers = async () => (sends++ === 1 && (await retry.run()), {});
    return { outcome: intent.send(url, RAMEN, { headers }), waits: retry.started, go: retry.end };
  }

  it.each([false, true])('learn that the other finished (and cleared: %s)', async (clears) => {
    const shop = await startShop();
    const { open, entries } = device();
    shop.mishaps.push(loseReply);
    const tab = waitingTab(open(), shop.url);
    await tab.waits;
    await open().resume();
    if (clears) await open().clear();
    tab.go();
    expect(await tab.outcome).toMatchObject(PAID);
    expect([shop.requests.length, entries.size]).toEqual(clears ? [3, 0] : [2, 1]);
  });

  it('never send a key again that the other saw refused, and has replaced', async () => {
    const shop = await startShop();
    const { open } = device();
    const slow = pausedWork();
    shop.mishaps.push((_, res) => slow.run().then(() => res.writeHead(401).end()), answer(401));
    const other = open().send(shop.url, RAMEN);
    await slow.started;
    const tab = waitingTab(open(), shop.url);
    await tab.waits;
    slow.end();
    expect((await other).state).toBe('refused');
    expect(await open().send(shop.url, RAMEN)).toMatchObject(PAID);
    tab.go();
    expect(await tab.outcome).toMatchObject({ reason: 'cleared' });
    expect(shop.runs).toBe(1);
  });
});

describe('users', () => {
  it("never send or see each other's intents", async () => {
    const shop = await startShop();
    let user = 'ann';
    const headers = () => ({ Authorization: `Bearer ${user}` });
    const intent = device().open({ user: async () => user, headers });
    shop.mishaps.push(loseReply);
    const outcome = await intent.send(shop.url, RAMEN, { onRetry: () => (user = 'bob') });
    expect(outcome).toMatchObject({ reason: 'other-user' });
    expect([await intent.resume(), shop.requests.length]).toEqual([undefined, 1]);
    expect(await intent.send(shop.url, RAMEN)).toMatchObject({ body: { run: 2 } });
    await intent.clear();

    user = 'ann';
    expect(await intent.resume()).toMatchObject(PAID);
  });

  it('never send under the cookie of one who signs in while the storage is written', async () => {
    const shop = await startShop();
    let user = 'ann';
    const memory = memoryStorage();
    let writes = 0;
    const setItem = (id, text) => (++writes === 2 && (user = 'bob'), memory.setItem(id, text));
    const storage = { ...memory, setItem };
    const intent = new Intent('checkout', { user: () => user, storage });
    expect(await intent.send(shop.url, {})).toMatchObject({ reason: 'other-user' });
    expect(shop.requests).toEqual([]);

    user = 'ann';
    expect(await intent.resume()).toMatchObject({ state: 'refused', status: 400 });
  });

  it('get a retry when their credentials cannot be read at first', async () => {
    const shop = await startShop();
    const headers = jest.fn(async () => ({})).mockRejectedValueOnce(new Error('Offline'));
    expect(await device().open({ headers }).send(shop.url, RAMEN)).toMatchObject(PAID);
  });
});

describe('an abort', () => {
  it('stores and sends nothing if it came first', async () => {
    const { open, entries } = device();
    const sending = open().send('http://127.0.0.1/orders', RAMEN, { signal: AbortSignal.abort() });
    await expect(sending).rejects.toMatchObject({ name: 'AbortError' });
    expect(entries.size).toBe(0);
  });

  it.each(['a send', 'a pause'])('ends %s, and leaves the intent pending', async (during) => {
    const shop = await startShop();
    const intent = device().open({ waitMs: Infinity, timeoutMs: Infinity });
    const stop = new AbortController();
    shop.mishaps.push(
      during === 'a send' ? () => stop.abort() : answer(503, { 'Retry-After': '99999999' }),
      pass,
    );
    const onRetry = () => void setTimeout(() => stop.abort(), 20);
    const outcome = await intent.send(shop.url, RAMEN, { signal: stop.signal, onRetry });
    expect([outcome.state, shop.requests.length]).toEqual(['pending', 1]);
    expect(await intent.resume()).toMatchObject({ ...PAID, key: outcome.key });
  });
});

describe('storage', () => {
  it('that is missing or full refuses the intent before anything is sent', async () => {
    const shop = await startShop();
    const { open, limits } = device();
    limits.room = 10;
    await expect(open().send(shop.url, RAMEN)).rejects.toThrow(/storage failed.*Disk full/);
    await expect(open({ storage: undefined }).send(shop.url, RAMEN)).rejects.toMatchObject({
      code: 'STORAGE_FAILED',
      message: expect.stringContaining('Give the storage option'),
    });
    expect(shop.requests).toEqual([]);
  });

  it('that has no room for the answer still gives it, and keeps the key', async () => {
    const shop = await startShop();
    const { open, limits, entries } = device();
    shop.work = () => (limits.room = [...entries.values()][0]!.length);
    const intent = open();
    expect(await intent.send(shop.url, RAMEN)).toMatchObject(PAID);
    expect(await intent.peek()).toMatchObject(PAID);
    expect(await open().send(shop.url, RAMEN)).toMatchObject(PAID);
    expect([await intent.clear(), shop.runs]).toEqual([true, 1]);
  });

  it('that fails under a pending intent leaves it pending', async () => {
    const shop = await startShop();
    const { open, limits } = device();
    shop.mishaps.push(loseReply);
    const onRetry = () => (limits.broken = true);
    expect(await open().send(shop.url, RAMEN, { onRetry })).toMatchObject({ reason: 'storage' });
    limits.broken = false;
    expect(await open().send(shop.url, RAMEN)).toMatchObject(PAID);
  });

  it('that is wiped under a pending intent does not bring a new key', async () => {
    const shop = await startShop();
    const { open, entries } = device();
    const work = pausedWork();
    shop.work = work.run;
    const intent = open();
    const first = intent.send(shop.url, RAMEN);
    await work.started;
    entries.clear();
    const second = intent.send(shop.url, RAMEN);
    await eventually(() => expect(shop.requests.length).toBeGreaterThan(1));
    work.end();
    expect([await first, await second, shop.runs]).toMatchObject([PAID, PAID, 1]);
  });

  it.each(['', '{"key":"a', 'null', '{}', '{"key":1,"request":{}}'])(
    'that holds %j starts nothing until it is cleared by force',
    async (damaged) => {
      const shop = await startShop();
      const { open, entries } = device();
      shop.mishaps.push(loseReply);
      await open().send(shop.url, RAMEN, ONCE);
      for (const id of entries.keys()) entries.set(id, damaged);
      const corrupt = { code: 'STORAGE_CORRUPT' };
      await expect(open().send(shop.url, RAMEN)).rejects.toMatchObject(corrupt);
      await expect(open().clear()).rejects.toMatchObject(corrupt);
      expect([await open().clear({ force: true }), entries.size, shop.runs]).toEqual([true, 0, 1]);
    },
  );
});

describe('a mistake of the caller', () => {
  const url = 'http://127.0.0.1/orders';
  it.each([
    [{ user: undefined }, url, RAMEN, 'user must be a function'],
    [{ user: () => ({ id: 7 }) }, url, RAMEN, 'not an object'],
    [{ headers: { Authorization: 'x' } }, url, RAMEN, 'headers must be a function'],
    [{ waitMs: NaN }, url, RAMEN, 'waitMs must be'],
    [{ maxAgeMs: '1h' }, url, RAMEN, 'maxAgeMs must be'],
    [{}, url, new FormData(), 'cannot hold a FormData'],
    [{}, url, { dishes: new Set(['tea']) }, 'cannot hold a Set'],
    [{}, '/orders', RAMEN, 'URL'],
    [{}, 'http://ann:secret@127.0.0.1/orders', RAMEN, 'credentials'],
  ])('is named, and nothing is stored: %j, %s, %j', async (options, to, body, message) => {
    const { open, entries } = device();
    await expect((async () => open(options).send(to, body))()).rejects.toThrow(message);
    expect(entries.size).toBe(0);
  });
});

it('sends with another method, and from memoryStorage()', async () => {
  const seen = latch<string>();
  const shop = await startShop();
  shop.mishaps.push((request, response) => (seen.open(request.method), response.end('plain')));
  const intent = new Intent('cancel', { user: () => 7, storage: memoryStorage() });
  await intent.send(shop.url, undefined, { method: 'patch' });
  expect([await seen.opened, await intent.peek()]).toMatchObject(['PATCH', { body: 'plain' }]);
});
