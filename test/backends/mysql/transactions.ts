import { beforeAll, beforeEach, expect, test } from '@jest/globals';
import { MysqlBackend } from 'nestjs-idempotency-keys/mysql';
import { TransactionEscaped } from '../../../src/core/backend.js';
import { startApp } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { latch } from '../../support/latch.js';
import { recipe } from '../../support/recipe.js';
import { claimed, newToken, RESULT, type Site } from './servers.js';

const ORDER = `INSERT INTO orders (item) VALUES ('tea')`;
const ignore = () => undefined;

export function transactionChecks(site: Site) {
  const query = (sql: string) => site.server.query(sql);
  const orders = async () => (await query('SELECT item FROM orders')).length;

  beforeAll(async () => {
    await query('CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY, item TEXT)');
    await query('CREATE TABLE stock (id INT PRIMARY KEY, amount INT)');
    await query('INSERT INTO stock VALUES (1, 0), (2, 0)');
  });
  beforeEach(() => query('DELETE FROM orders'));

  /** Runs the work and saves a result, as the module does. */
  async function attempt(backend: MysqlBackend, work: (tx: any) => unknown, more: any = {}) {
    const { id, owner } = await claimed(backend);
    const body = async (transaction) => {
      await work(transaction.tx);
      await transaction.finish(id, owner, RESULT);
    };
    const error = await backend.transactions
      .run(more.isolation, body, more.limit)
      .catch((it) => it);
    return { error, saved: Boolean((await backend.read(id))?.result) };
  }

  test("the manual's handler places one order", async () => {
    const { OrdersController } = await recipe('mysql.md', 'class OrdersController');
    const options = { backend: new MysqlBackend({ pool: site.pool() }) };
    const { app, send } = await startApp({ options, controllers: [OrdersController] });
    const order = () => send('/orders', { key: 'order-1', body: { item: 'tea' } });
    const [first, second] = [await order(), await order()];
    await app.close();
    expect([first.status, second.status, await orders()]).toEqual([201, 201, 1]);
    expect(second.body).toEqual(first.body);
  });

  test.each([
    'COMMIT',
    'ROLLBACK',
    'COMMIT AND CHAIN',
    'START TRANSACTION',
    'CREATE TABLE by_the_work (n INT)',
    'TRUNCATE stock',
    'LOCK TABLES orders WRITE',
  ])('work that sends %s commits nothing, even if it swallows the error', async (sql) => {
    const { error, saved } = await attempt(await site.backend(), async (tx) => {
      await tx.query(ORDER);
      await tx.query(sql).catch(ignore);
      expect(await orders()).toBe(0);
      await tx.query(ORDER);
    });
    expect(error.message).toContain('Nest with a savepoint');
    expect([saved, await orders()]).toEqual([false, 0]);
  });

  test('savepoints and a failed statement work as usual', async () => {
    const outcome = await attempt(await site.backend(), async (tx) => {
      await tx.execute(ORDER);
      await tx.query('SAVEPOINT inner_work');
      await tx.query(ORDER);
      await tx.query('ROLLBACK TO inner_work');
      await expect(tx.query('INSERT INTO stock VALUES (1, 0)')).rejects.toThrow('Duplicate');
    });
    expect([outcome, await orders()]).toEqual([{ error: undefined, saved: true }, 1]);
  });

  test('work that swallows a deadlock writes no more, and saves no result', async () => {
    const backend = await site.backend();
    const locked = [latch(), latch()];
    const outcomes = await Promise.all(
      [0, 1].map((own) =>
        attempt(backend, async (tx) => {
          await tx.query(ORDER);
          await tx.query('UPDATE stock SET amount = amount + 1 WHERE id = ?', [own + 1]);
          locked[own]!.open();
          await locked[1 - own]!.opened;
          await tx
            .query('UPDATE stock SET amount = amount + 1 WHERE id = ?', [2 - own])
            .catch(ignore);
          await tx.query(ORDER).catch(ignore);
        }),
      ),
    );
    expect(outcomes.filter(({ saved, error }) => saved && !error)).toHaveLength(1);
    expect(outcomes.filter(({ saved, error }) => !saved && error)).toHaveLength(1);
    expect(await orders()).toBe(2);
  });

  test('a write that the rollback cannot undo is reported as escaped', async () => {
    await query('CREATE TABLE visits (n INT) ENGINE = MyISAM');
    const { error } = await attempt(await site.backend(), async (tx) => {
      await tx.query('INSERT INTO visits VALUES (1)');
      throw new Error('The work failed.');
    });
    expect(error).toBeInstanceOf(TransactionEscaped);
  });

  test('attempt.tx sends nothing after its transaction, and cannot be given away in it', async () => {
    let late: (() => Promise<unknown>)[] = [];
    const { saved } = await attempt(await site.backend(), async (tx) => {
      const statement = await tx.prepare(ORDER);
      late = [() => tx.query(ORDER), () => tx.execute(ORDER), () => statement.execute([])];
      expect(() => tx.release()).toThrow('Remove the call to release()');
      await expect(tx.changeUser({})).rejects.toThrow('Remove the call to changeUser()');
    });
    for (const send of late) await expect(send()).rejects.toThrow('after its transaction ended');
    expect([saved, late.length, await orders()]).toEqual([true, 3, 0]);
  });

  test("the level holds for one transaction, and the connection gets the app's settings back", async () => {
    const pool = site.pool({ connectionLimit: 2 });
    pool.on('connection', (connection) => connection.query('SET wait_timeout = 777'));
    const backend = await site.backend({ pool });
    const seesOthers = async (isolation) => {
      let counts: number[] = [];
      const work = async (tx) => {
        const count = async () => (await tx.query('SELECT id FROM orders'))[0].length;
        counts = [await count(), await query(ORDER).then(count)];
      };
      const limit = { signal: new AbortController().signal, withinMs: 60_000 };
      expect((await attempt(backend, work, { isolation, limit })).saved).toBe(true);
      return counts[1]! > counts[0]!;
    };
    expect([await seesOthers('read committed'), await seesOthers(undefined)]).toEqual([
      true,
      false,
    ]);
    expect((await pool.query('SELECT @@wait_timeout AS s'))[0]).toEqual([{ s: 777 }]);
  });

  test('a renewal after the first read does not fail the transaction', async () => {
    const pool = site.pool();
    if (site.flavour === 'mariadb') {
      pool.on('connection', (it) => it.query('SET innodb_snapshot_isolation = ON'));
    }
    const backend = await site.backend({ pool });
    const { id, owner } = await claimed(backend);
    await backend.transactions.run('repeatable read', async ({ tx, finish }: any) => {
      await tx.query('SELECT * FROM orders');
      expect(await backend.renew(id, owner, 60_000)).toBe(true);
      expect(await finish(id, owner, RESULT)).toBe(true);
    });
    expect((await backend.read(id))?.result).toEqual(RESULT);
  });

  test('transactions that hang in a query lose their locks and their slots at maxRunMs', async () => {
    const backend = new MysqlBackend({ pool: site.pool({ connectionLimit: 3 }) });
    const { app, service } = await startApp({ options: { backend } });
    const take = (id: number) => `UPDATE stock SET amount = 0 WHERE id = ${id}`;
    const call = (id: number) => ({ scope: 'hang', key: `${id}`, transaction: true });
    const hang = async (id: number, tx) => {
      await tx.query(take(id));
      await tx.query(ORDER);
      await tx.query('SELECT SLEEP(300)');
    };
    const hung = [1, 2].map((id) =>
      service.run({ ...call(id), maxRunMs: 1500 }, ({ tx }) => hang(id, tx)).catch((it) => it),
    );
    expect((await Promise.all(hung)).map((error) => error.status)).toEqual([503, 503]);
    for (const id of [1, 2]) {
      const retry = () => service.run(call(id), ({ tx }: any) => tx.query(take(id)).then(() => id));
      expect(await eventually(retry)).toBe(id);
    }
    await app.close();
    expect(await orders()).toBe(0);
  });

  test('the server ends the transaction of an owner that stalls between its save and its commit', async () => {
    const [owner, rival] = [await site.backend(), await site.backend()];
    const claim = await claimed(owner, { leaseMs: 0 });
    owner.useTimeout(2000);
    let isTaken;
    const stalled = owner.transactions.run(undefined, async ({ tx, finish }: any) => {
      await tx.query(ORDER);
      await finish(claim.id, claim.owner, RESULT);
      isTaken = await rival.takeOver(claim.id, claim.owner, newToken(12), 60_000);
    });
    await expect(stalled).rejects.toThrow();
    expect([isTaken, await orders()]).toEqual([true, 0]);
  });

  test('a commit whose answer is lost rejects, and has kept the writes with the result', async () => {
    const { proxy, pool } = await site.proxied();
    void proxy.dropAnswer((request) => request.includes('XA COMMIT'));
    const { error, saved } = await attempt(await site.backend({ pool }), (tx) => tx.query(ORDER));
    expect([error instanceof Error, saved, await orders()]).toEqual([true, true, 1]);
  });

  test('more transactions than connections all commit, and a pool of one is refused', async () => {
    const backend = await site.backend({ pool: site.pool({ connectionLimit: 3 }) });
    const attempts = Array.from({ length: 30 }, () => attempt(backend, (tx) => tx.query(ORDER)));
    expect((await Promise.all(attempts)).every(({ saved }) => saved)).toBe(true);
    expect(await orders()).toBe(30);
    const tight = new MysqlBackend({ pool: site.pool({ connectionLimit: 1 }) });
    expect(() => tight.transactions.check()).toThrow('connectionLimit is 1');
  });
}
