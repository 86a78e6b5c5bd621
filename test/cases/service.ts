import { Socket } from 'node:net';
import { expect, test } from '@jest/globals';
import { HttpException } from '@nestjs/common';
import { of } from 'rxjs';
import { pausedWork } from '../support/latch.js';
import type { OpenShop } from '../support/shop.js';

const call = { scope: 'send-receipt', key: 'job-1', payload: { to: 'a@example.com' } };
const refusal = (code) => ({ code: `IDEMPOTENCY_${code}` });

export function serviceCases(open: OpenShop) {
  test('a saved error keeps its errorCode', async () => {
    const { service } = await open();
    const error = new HttpException('Declined', 402, { errorCode: 'CARD_DECLINED' });
    const decline = () =>
      service
        .run({ scope: 'pay', key: 'k' }, () => Promise.reject(error))
        .catch((thrown) => thrown);
    const [first, retry] = [await decline(), await decline()];
    expect(retry).not.toBe(first);
    expect([retry.getResponse(), retry.errorCode]).toEqual(['Declined', error.errorCode]);
  });

  /** A service, and `run` with a count of the times that work started. */
  async function counting(options = {}) {
    const { service } = await open({ options });
    const counter = {
      service,
      runs: 0,
      run: (work: (attempt) => unknown, changes = {}): Promise<any> =>
        service.run({ ...call, ...changes }, (attempt) => (counter.runs++, work(attempt))),
    };
    return counter;
  }

  test('run() twice with one key runs once and gives equal results', async () => {
    const jobs = await counting();
    const work = async () => ({ id: Math.random() });
    expect(await jobs.run(work)).toEqual(await jobs.run(work));
    expect(jobs.runs).toBe(1);
  });

  test('the first caller and the retry get the same stored form', async () => {
    class Receipt {
      total = { toJSON: () => '4.50' };
      print() {}
    }
    const data = {
      at: new Date(5),
      cents: 2n ** 70n,
      pdf: Buffer.from([0, 255]),
      lines: new Map([[1, new Set(['a'])]]),
      $date: [undefined, Number.NaN],
    };
    const jobs = await counting();
    const work = () => ({ ...data, receipt: new Receipt() });
    for (const result of [await jobs.run(work), await jobs.run(work)]) {
      expect(result).toEqual({ ...data, receipt: { total: '4.50' } });
      expect(result.receipt).not.toBeInstanceOf(Receipt);
    }
  });

  test('work may return nothing, or an Observable that it needs subscribed', async () => {
    const jobs = await counting();
    expect([await jobs.run(() => undefined), await jobs.run(() => 1)]).toEqual([
      undefined,
      undefined,
    ]);
    expect(await jobs.run(() => of(1, 2), { key: 7 })).toBe(2);
    expect(await jobs.run(() => 3, { key: '7' })).toBe(2);
  });

  const cyclic: any = {};
  cyclic.self = cyclic;
  test.each([
    ['a function', () => 1],
    ['a socket', new Socket()],
    ['an object that holds a function', { print: () => 1 }],
    ['a cycle', cyclic],
    [
      'an instance with private state',
      new (class {
        #id = 1;
        get id() {
          return this.#id;
        }
      })(),
    ],
    ['more than maxResponseBytes', 'x'.repeat(100)],
  ])('%s reaches the first caller and is not kept', async (_name, result) => {
    const jobs = await counting({ maxResponseBytes: 100 });
    expect(await jobs.run(() => result)).toBe(result);
    await expect(jobs.run(() => result)).rejects.toMatchObject(refusal('RESPONSE_NOT_KEPT'));
    expect(await jobs.service.begin(call)).toEqual({ kind: 'not-kept' });
    expect(jobs.runs).toBe(1);
  });

  test.each([
    [{ key: undefined }, /has no key/],
    [{ key: '' }, /key is empty/],
    [{ key: {} }, /neither text nor a number/],
    [{ scope: undefined }, /scope must name the operation/],
    [{ scope: '' }, /scope must name the operation/],
    [{ payload: { send: () => 1 } }, /payload holds a value of type function/],
    [{ ttl: 5 }, /no option 'ttl'/],
    [{ waitMs: -1 }, /waitMs must be/],
  ])('a call with %j is refused and never runs', async (change, message) => {
    const jobs = await counting();
    await expect(jobs.run(() => 1, change)).rejects.toThrow(message);
    expect(jobs.runs).toBe(0);
  });

  test("refused duplicates leave the first call's record alone", async () => {
    const jobs = await counting({ allowRetry: () => true });
    const work = pausedWork();
    const first = jobs.run(() => work.run().then(() => 'first'));
    await work.started;
    await expect(jobs.run(() => 'second')).rejects.toMatchObject(refusal('IN_PROGRESS'));
    await expect(jobs.run(() => 'third', { payload: 1 })).rejects.toMatchObject(
      refusal('PAYLOAD_MISMATCH'),
    );
    await expect(jobs.run(() => 'fourth', { payload: Symbol() })).rejects.toThrow();
    expect(await jobs.service.begin(call)).toEqual({ kind: 'wait' });
    work.end();
    expect([await first, await jobs.run(() => 'fifth'), jobs.runs]).toEqual(['first', 'first', 1]);
  });

  test.each<[string, (n: number) => unknown]>([
    ['Date', (n) => new Date(n)],
    ['Map', (n) => new Map([['a', n]])],
    ['Set', (n) => new Set([n])],
    ['BigInt', (n) => BigInt(n)],
    ['Buffer', (n) => Buffer.from([n])],
  ])('payloads that differ only inside a %s do not match', async (_name, make) => {
    const jobs = await counting();
    await jobs.run(() => 1, { payload: { a: make(1) } });
    await expect(jobs.run(() => 2, { payload: { a: make(2) } })).rejects.toMatchObject(
      refusal('PAYLOAD_MISMATCH'),
    );
    expect(await jobs.run(() => 3, { payload: { a: make(1) } })).toBe(1);
  });

  test('a 4xx is saved and thrown again, and any other error leaves the outcome unknown', async () => {
    const jobs = await counting();
    const declined = new HttpException({ reason: 'declined' }, 402);
    await expect(jobs.run(() => Promise.reject(declined))).rejects.toBe(declined);
    const again = await jobs.run(() => 1).catch((error) => error);
    expect([again.getStatus(), again.getResponse()]).toEqual([402, { reason: 'declined' }]);
    expect(await jobs.service.begin(call)).toMatchObject({ kind: 'error', error: { status: 402 } });

    for (const [key, error] of [
      new Error(),
      new HttpException('', 500),
      new HttpException('', 399),
    ].entries()) {
      await expect(jobs.run(() => Promise.reject(error), { key })).rejects.toBe(error);
      await expect(jobs.run(() => 1, { key })).rejects.toMatchObject(refusal('OUTCOME_UNKNOWN'));
    }
    expect(jobs.runs).toBe(4);
  });

  test("with onUnknown: 'rerun' one retry recovers, with the same derived keys", async () => {
    const jobs = await counting({ onUnknown: 'rerun', waitMs: 20_000 });
    const seen = (attempt) => [attempt.recovering, attempt.deriveKey('charge')];
    const first = await jobs
      .run((attempt) => Promise.reject(seen(attempt)))
      .catch((error) => error);
    const retries = await Promise.all(Array.from({ length: 20 }, () => jobs.run(seen)));
    expect(first[0]).toBe(false);
    expect(retries).toEqual(retries.map(() => [true, first[1]]));
    expect(jobs.runs).toBe(2);
  });

  test('a recovering attempt that is released leaves the outcome unknown', async () => {
    const jobs = await counting();
    await jobs.run(() => Promise.reject(new Error())).catch(() => undefined);
    const recovery: any = await jobs.service.begin({ ...call, onUnknown: 'rerun' });
    await jobs.service.release(recovery.attempt);
    expect(await jobs.service.begin(call)).toEqual({ kind: 'unknown' });
  });

  test('begin, finish and release do by hand what run does, and an attempt ends once', async () => {
    const { service } = await counting();
    const released: any = await service.begin(call);
    await service.release(released.attempt);
    const second: any = await service.begin(call);
    await service.finish(released.attempt, 'stale');
    expect(await service.begin({ ...call, payload: 1 })).toEqual({ kind: 'conflict' });
    await service.finish(second.attempt, { at: new Date(1) });
    await service.release(second.attempt);
    expect(await service.begin(call)).toEqual({ kind: 'replay', response: { at: new Date(1) } });
    await expect(service.finish({ ...second.attempt }, 1)).rejects.toThrow(
      /attempt that begin\(\) gave/,
    );
  });

  test("a handler may reuse its request's key in any number of scopes", async () => {
    const shop = await open({
      options: { scope: () => 'mail' },
      handler: ({ service, attempt, body }) =>
        Promise.all(
          ['mail', 'sms'].map((scope) =>
            service.run({ scope, key: attempt.key, payload: body }, () => scope),
          ),
        ),
    });
    expect([await shop.pay(), await shop.pay()]).toMatchObject([
      { json: ['mail', 'sms'] },
      { json: ['mail', 'sms'], replayed: true },
    ]);
  });

  test("a nested call's 409 never becomes the outer result", async () => {
    const shop = await open({ handler: ({ service }) => service.run(call, () => 1) });
    const inner: any = await shop.service.begin(call);
    const outer = () =>
      shop.service.run({ ...call, scope: 'outer' }, () => shop.service.run(call, () => 1));
    expect((await shop.pay()).code).toBe('IN_PROGRESS');
    await expect(outer()).rejects.toMatchObject(refusal('IN_PROGRESS'));
    await shop.service.finish(inner.attempt);
    expect(await shop.pay()).toMatchObject({ code: 'OUTCOME_UNKNOWN', replayed: false });
    await expect(outer()).rejects.toMatchObject(refusal('OUTCOME_UNKNOWN'));
  });
}
