// The order of events around a commit, step by step. test/backends/postgres has real transactions.
import { describe, expect, test } from '@jest/globals';
import { Ip, Res, StreamableFile, UseInterceptors, UsePipes } from '@nestjs/common';
import { MemoryBackend } from 'nestjs-idempotency-keys';
import { Readable } from 'node:stream';
import { concatMap, of } from 'rxjs';
import { PLATFORMS } from '../support/app.js';
import { eventually } from '../support/eventually.js';
import { piping, timeoutOn, withSession } from '../support/interceptors.js';
import { pausedWork } from '../support/latch.js';
import { startShop, type ShopSetup } from '../support/shop.js';

const call = { scope: 'payout', key: 'p1', transaction: true };
const NOT_COMMITTED = { status: 503, code: 'STORE_UNAVAILABLE', headers: { 'retry-after': '1' } };
const down = () => Promise.reject(new Error('down'));

/** `attempt.tx` is a list of rows, which count once the transaction commits. */
class Ledger extends MemoryBackend {
  rows: unknown[] = [];
  isolations: unknown[] = [];
  open = 0;
  /** Each is called once, in place of that step. */
  faults: Partial<Record<'begin' | 'commit', (apply: () => unknown) => Promise<unknown>>> = {};

  private async step(name: 'begin' | 'commit', apply: () => unknown) {
    const fault = this.faults[name];
    delete this.faults[name];
    await (fault ? fault(apply) : apply());
  }

  transactions = {
    check: () => undefined,
    run: async (isolation, body) => {
      await this.step('begin', () => this.isolations.push(isolation));
      const tx: unknown[] = [];
      let save = async () => false;
      const finish = async (id, owner, result) => {
        save = () => this.finish(id, owner, result);
        return (await this.read(id))?.owner === owner;
      };
      this.open++;
      try {
        await body({ tx, finish });
        await this.step('commit', () => (this.rows.push(...tx), save()));
      } finally {
        this.open--;
      }
    },
  };
}

const insert = ({ attempt, run }) => (attempt.tx.push(run), { row: run });

async function start({ route, handler = insert, ...setup }: ShopSetup = {}) {
  const ledger = new Ledger();
  const options = { backend: ledger };
  const shop = await startShop({
    ...setup,
    options,
    handler,
    route: { transaction: true, ...route },
  });
  /** Retries until answered. There must be one row, which that reply and the next describe. */
  const expectOneRow = async () => {
    const { json } = await eventually(async () => {
      const answer = await shop.pay();
      expect(answer.status).toBe(200);
      return answer;
    });
    expect([ledger.rows, ledger.open]).toEqual([[json.row], 0]);
    expect(await shop.pay()).toMatchObject({ replayed: true, json });
  };
  return { shop, service: shop.service, ledger, expectOneRow };
}

describe.each(PLATFORMS)('on %s', (platform) => {
  test('no byte leaves before the commit, however long the reply', async () => {
    const commit = pausedWork();
    const { shop, ledger } = await start({
      platform,
      route: { maxResponseBytes: 2, transaction: { isolation: 'serializable' } },
      handler: (visit) => (
        insert(visit),
        new StreamableFile(Readable.from(['paid', ' in', ' full']))
      ),
    });
    ledger.faults.commit = (apply) => commit.run().then(apply);
    const written: number[] = [];
    shop.app
      .getHttpServer()
      .once(
        'connection',
        (socket) => void commit.started.then(() => written.push(socket.bytesWritten)),
      );
    const first = shop.pay();
    await commit.started;
    expect((await shop.pay()).code).toBe('IN_PROGRESS');
    commit.end();
    expect([(await first).text, written, ledger.isolations]).toEqual([
      'paid in full',
      [0],
      ['serializable'],
    ]);
    expect([(await shop.pay()).status, ledger.rows]).toEqual([410, [1]]);
  });

  test.each<[string, 'begin' | 'commit', (apply) => Promise<unknown>, number]>([
    ['that cannot begin', 'begin', down, 1],
    ['that fails to commit', 'commit', down, 2],
    ['whose commit is not confirmed', 'commit', (apply) => apply().then(down), 1],
  ])('a transaction %s answers 503, and leaves one row', async (_name, step, fault, runs) => {
    const { shop, ledger, expectOneRow } = await start({
      platform,
      response: Res({ passthrough: true }),
      handler: (visit) => (visit.response.header('location', '/rows/1'), insert(visit)),
    });
    ledger.faults[step] = fault;
    const first = await shop.pay();
    expect([first, first.headers.location]).toMatchObject([NOT_COMMITTED, undefined]);
    expect(shop.logged.join()).toContain('"reason":"down"');
    expect((await shop.pay()).status).toBe(200);
    await expectOneRow();
    expect(shop.runs).toBe(runs);
  });

  test.each<[string, (visit) => unknown, number]>([
    ['throws', down, 500],
    ['sets a 500', ({ response }) => void response.status(500), 500],
    [
      'declines and allows a retry',
      ({ response, attempt }) => (attempt.allowRetry(), void response.status(402)),
      402,
    ],
    ['lets a nested refusal escape', ({ service }) => service.run({ scope: 'mail' }, () => 1), 400],
    [
      'returns a file that breaks',
      () =>
        new StreamableFile(
          Readable.from(
            (async function* () {
              yield 'half';
              await down();
            })(),
          ),
        ),
      503,
    ],
  ])('a handler that %s is rolled back', async (_name, fail, status) => {
    const { shop, ledger, expectOneRow } = await start({
      platform,
      response: Res({ passthrough: true }),
      handler: (visit) => (visit.run === 1 ? (insert(visit), fail(visit)) : insert(visit)),
    });
    const first = await shop.pay().catch(() => ({ status: 503 }));
    expect([first.status, ledger.rows]).toEqual([status, []]);
    await expectOneRow();
  });

  test('a handler that a timeout overtook is rolled back', async () => {
    const work = pausedWork();
    const { shop, expectOneRow } = await start({
      platform,
      outer: [timeoutOn(work.started)],
      handler: (visit) => work.run().then(() => insert(visit)),
    });
    expect([(await shop.pay()).status, (await shop.pay()).code]).toEqual([408, 'IN_PROGRESS']);
    work.end();
    await expectOneRow();
    expect(shop.runs).toBe(2);
  });

  test('a handler does not start in a transaction that begins after a timeout', async () => {
    const begin = pausedWork();
    const { shop, ledger, expectOneRow } = await start({
      platform,
      outer: [timeoutOn(begin.started)],
    });
    ledger.faults.begin = begin.run;
    expect((await shop.pay()).status).toBe(408);
    begin.end();
    await expectOneRow();
    expect(shop.runs).toBe(1);
  });

  test("nor in one that begins while the timeout's fallback is on its way", async () => {
    const begin = pausedWork();
    const slowly = concatMap(
      async (value) => (begin.end(), await new Promise(setImmediate), value),
    );
    const { shop, ledger } = await start({
      platform,
      outer: [UseInterceptors(piping(slowly)), timeoutOn(begin.started, () => of('queued'))],
    });
    ledger.faults.begin = begin.run;
    expect([(await shop.pay()).text, shop.runs]).toEqual(['queued', 0]);
    expect([await shop.pay(), ledger.rows]).toMatchObject([{ text: 'queued', replayed: true }, []]);
  });

  test('a handler that takes @Ip() may have a transaction, unlike one with @Res()', async () => {
    await (await start({ platform, response: Ip() })).expectOneRow();
    await expect(start({ platform, response: Res() })).rejects.toThrow('@Res() and a transaction');
  });

  test('a reply that the handler sent before it ended leaves after the commit', async () => {
    const { shop, expectOneRow } = await start({
      platform,
      response: Res({ passthrough: true }),
      handler: async (visit) => {
        visit.response.send(insert(visit));
        await new Promise(setImmediate);
      },
    });
    expect(await shop.pay()).toMatchObject({ status: 200, replayed: false, json: { row: 1 } });
    await expectOneRow();
  });

  test('a reply that the handler sent before it failed does not leave', async () => {
    const { shop, ledger } = await start({
      platform,
      response: Res({ passthrough: true }),
      handler: async (visit) => {
        visit.response.send(insert(visit));
        await new Promise(setImmediate);
        await down();
      },
    });
    expect([await shop.pay(), ledger.rows]).toMatchObject([NOT_COMMITTED, []]);
  });

  test('nor does a reply that is shorter than it says', async () => {
    const { shop, ledger } = await start({
      platform,
      handler: (visit) => (
        insert(visit),
        new StreamableFile(Readable.from(['paid']), { length: 9 })
      ),
    });
    expect([await shop.pay(), ledger.rows]).toMatchObject([NOT_COMMITTED, []]);
  });

  test('a request that a pipe rejects opens no transaction, and leaves its key free', async () => {
    let rejecting = true;
    const transform = (value) => (rejecting ? down() : value);
    const { shop, ledger, expectOneRow } = await start({
      platform,
      outer: [UsePipes({ transform })],
    });
    expect([(await shop.pay()).status, ledger.isolations]).toEqual([500, []]);
    rejecting = false;
    await expectOneRow();
  });

  test('requests without a key each get a transaction of their own', async () => {
    const { shop, ledger } = await start({ platform, route: { required: false } });
    await shop.pay({ key: undefined });
    await shop.pay({ key: undefined });
    expect(ledger.rows).toEqual([1, 2]);
  });
});

test('a transaction that signs its caller in is replayed to them', async () => {
  const session: { userId?: number } = {};
  const { shop, expectOneRow } = await start({
    configure: withSession(session),
    handler: (visit) => ((session.userId = 7), insert(visit)),
  });
  await shop.pay();
  await expectOneRow();
});

test("a lapsed owner's key runs again by itself, and that owner then commits nothing", async () => {
  const { service, ledger } = await start();
  const work = pausedWork();
  const pay = (name) => (attempt) => (attempt.tx.push(name), attempt.recovering);
  ledger.renew = down;
  const paused = service.run({ ...call, leaseMs: 30 }, (attempt) =>
    work.run().then(() => pay('first')(attempt)),
  );
  await eventually(async () => expect((await service.inspect(call))?.state).toBe('rolled-back'));
  expect((await service.listUnknown()).records).toMatchObject([{ state: 'rolled-back' }]);
  expect(await service.run(call, pay('second'))).toBe(true);
  work.end();
  await expect(paused).rejects.toMatchObject({ code: 'IDEMPOTENCY_STORE_UNAVAILABLE' });
  expect([ledger.rows, await service.run(call, pay('third'))]).toEqual([['second'], true]);
});

test('a backend that ignores the signal still rolls hung work back at maxRunMs', async () => {
  const { service, ledger } = await start();
  const hang = ({ tx }) => (tx.push('hung'), new Promise(() => undefined));
  await expect(service.run({ ...call, maxRunMs: 200 }, hang)).rejects.toMatchObject({
    status: 503,
  });
  expect([ledger.open, ledger.rows, await service.inspect(call)]).toEqual([0, [], undefined]);
});

test('an interceptor that never answers holds no transaction past maxRunMs', async () => {
  const interceptor = pausedWork();
  const { shop, ledger, expectOneRow } = await start({
    route: { maxRunMs: 1000 },
    outer: [UseInterceptors(piping(concatMap((value) => interceptor.run().then(() => value))))],
  });
  const first = shop.pay();
  await interceptor.started;
  await eventually(() => expect(ledger.open).toBe(0));
  interceptor.end();
  expect([await first, ledger.rows]).toMatchObject([NOT_COMMITTED, []]);
  await expectOneRow();
});

test('a transaction does not clear the doubt about an earlier attempt outside one', async () => {
  const { service } = await start();
  const rerun = { ...call, onUnknown: 'rerun' } as const;
  await service.run({ ...call, transaction: false }, down).catch(() => undefined);
  await expect(service.run(call, () => 'ran')).rejects.toMatchObject({
    code: 'IDEMPOTENCY_OUTCOME_UNKNOWN',
  });
  await expect(service.run(rerun, down)).rejects.toMatchObject({
    code: 'IDEMPOTENCY_OUTCOME_UNKNOWN',
    cause: { message: 'down' },
  });
  await expect(service.run(call, () => 'ran')).rejects.toMatchObject({
    code: 'IDEMPOTENCY_OUTCOME_UNKNOWN',
  });
});

test('an isolation that the backend lacks is refused, for a route at start-up', async () => {
  const transaction = { isolation: 'snapshot' as any };
  const refusal = /asks for a transaction.*one of 'read committed', .*but is 'snapshot'/;
  await expect(start({ route: { transaction } })).rejects.toThrow(refusal);
  const { service, ledger } = await start();
  await expect(service.run({ ...call, transaction }, () => 1)).rejects.toThrow(refusal);
  Object.assign(ledger.transactions, { isolations: ['snapshot'] });
  await service.run({ ...call, transaction }, () => 1);
  expect(ledger.isolations).toEqual(['snapshot']);
});
