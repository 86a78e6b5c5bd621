import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { Controller, Inject, Injectable, Post, Res } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { IdempotencyModule, Idempotent, MemoryBackend } from 'nestjs-idempotency-keys';
import { clsAdapter, PostgresBackend, typeOrmAdapter } from 'nestjs-idempotency-keys/postgres';
import pg from 'pg';
import { startApp } from '../../../support/app.js';
import { send } from '../../../support/client.js';
import { describeWith } from '../../../support/describe-with.js';
import { HAS_POSTGRES, INSTALL_POSTGRES } from '../../../support/postgres-server.js';
import { useDatabase } from '../database.js';
import '../../../support/nest-for-commonjs.js';

@Controller()
class Orders {
  @Post()
  @Idempotent({ transaction: true })
  add() {}
}

@Controller()
class EagerOrders {
  @Post()
  @Idempotent({ transaction: true })
  add(@Res() _response: unknown) {}
}

const withPoolOf = (max: number) => new PostgresBackend({ pool: new pg.Pool({ max }) });

test.each([
  [
    'a backend without transactions',
    new MemoryBackend(),
    Orders,
    /Orders.add.*Use PostgresBackend/,
  ],
  ['a pool of one', withPoolOf(1), Orders, /Orders.add.*max is 1.*at least 2/],
  [
    'a handler that sends for itself',
    withPoolOf(2),
    EagerOrders,
    /takes @Res\(\) and a transaction/,
  ],
])('start-up refuses a transaction with %s', async (_, backend, controller, message) => {
  await expect(startApp({ options: { backend }, controllers: [controller] })).rejects.toThrow(
    message,
  );
});

describeWith(HAS_POSTGRES, INSTALL_POSTGRES)('transactions in an app', () => {
  const database = useDatabase();

  async function serviceOn(max: number, backendOptions = {}, options = {}) {
    const pool = database.pool({ max });
    const backend = new PostgresBackend({ pool, schema: database.schema, ...backendOptions });
    const { service } = await startApp({ options: { backend, ...options } });
    return (key: string, work: (attempt: any) => unknown) =>
      service.run({ scope: 'orders', key, transaction: true }, work);
  }

  test('wait for a connection for longer than storeTimeoutMs', async () => {
    const run = await serviceOn(2, {}, { storeTimeoutMs: 1000 });
    const work = ({ key }) => sleep(key === 'slow' ? 1200 : 0, key);
    expect(await Promise.all([run('slow', work), run('queued', work)])).toEqual(['slow', 'queued']);
  });

  test('nest while the pool has room', async () => {
    const run = await serviceOn(3);
    expect(await run('outer', () => run('inner', () => 7))).toBe(7);
  });

  test('that nest past the size of the pool are refused, and both keys stay free', async () => {
    const run = await serviceOn(2, { transactionStallMs: 100 });
    let innerRuns = 0;
    const inner = () => run('inner', () => ++innerRuns);
    await expect(run('outer', inner)).rejects.toMatchObject({
      status: 503,
      cause: { message: expect.stringContaining('pass attempt.tx down') },
    });
    expect(await inner()).toBe(1);
    expect(await run('outer', inner)).toBe(1);
  });

  test('keep their connection when the work releases it', async () => {
    const run = await serviceOn(2);
    await expect(run('a', ({ tx }) => tx.release())).rejects.toThrow(/Remove the call to release/);
    expect(await run('a', () => 'ran')).toBe('ran');
  });

  test('take in a @Transactional() service that is passed nothing', async () => {
    const { DataSource } = await import('typeorm');
    const { ClsModule } = await import('nestjs-cls');
    const { ClsPluginTransactional, Transactional, TransactionHost } =
      await import('@nestjs-cls/transactional');
    const { TransactionalAdapterTypeOrm } =
      await import('@nestjs-cls/transactional-adapter-typeorm');
    const { schema, url } = database;
    const source = await new DataSource({ type: 'postgres', url }).initialize();
    await source.query(`CREATE SCHEMA ${schema}; CREATE TABLE ${schema}.orders (id serial)`);
    let failures = 1;

    @Injectable()
    class Ledger {
      constructor(@Inject(TransactionHost) private readonly host: any) {}

      @Transactional()
      async add() {
        return (
          await this.host.tx.query(`INSERT INTO ${schema}.orders DEFAULT VALUES RETURNING id`)
        )[0];
      }
    }

    @Controller()
    class Checkout {
      constructor(@Inject(Ledger) private readonly ledger: any) {}

      @Post()
      @Idempotent({ transaction: true })
      async pay() {
        const order = await this.ledger.add();
        if (failures-- > 0) throw new Error('The card processor is down.');
        return order;
      }
    }

    const providers = [{ provide: DataSource, useValue: source }];
    const adapter = new TransactionalAdapterTypeOrm({ dataSourceToken: DataSource });
    const module = await Test.createTestingModule({
      imports: [
        { module: class Database {}, global: true, providers, exports: providers },
        ClsModule.forRoot({ global: true, plugins: [new ClsPluginTransactional({ adapter })] }),
        IdempotencyModule.forRootAsync({
          inject: [TransactionHost, DataSource],
          useFactory: (host, dataSource) => ({
            backend: new PostgresBackend({
              pool: dataSource.driver.master,
              schema,
              adapter: clsAdapter(host, typeOrmAdapter(dataSource)),
            }),
          }),
        }),
      ],
      controllers: [Checkout],
      providers: [Ledger],
    }).compile();
    const app = module.createNestApplication({ logger: false });
    await app.listen(0, '127.0.0.1');
    try {
      const pay = async () => send(await app.getUrl(), { key: 'a' });
      expect([await pay(), await pay(), await pay()]).toMatchObject([
        { status: 500 },
        { json: { id: 2 }, replayed: false },
        { json: { id: 2 }, replayed: true },
      ]);
      expect(await database.query(`TABLE ${schema}.orders`)).toEqual([{ id: 2 }]);
    } finally {
      await app.close();
      await source.destroy();
    }
  });
});
