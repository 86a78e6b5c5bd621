import type * as postgres from 'nestjs-idempotency-keys/postgres';

export interface Library {
  adapter?: any;
  /** The backend gets no `pool`. */
  bringsPool?: boolean;
  /** The library's own main object. */
  orm?: any;
  host?: any;
  /** Adds an order in the library's own way, and gives its id. */
  insert: (tx: any, key: string) => Promise<number>;
  execute(tx: any, sql: string): Promise<unknown>;
  close?(): Promise<unknown>;
}

export interface Place {
  url: string;
  size: number;
  /** The entry point of the database. */
  adapters: Record<
    Extract<
      keyof typeof postgres,
      `${'typeOrm' | 'knex' | 'sequelize' | 'mikroOrm' | 'cls'}Adapter`
    >,
    any
  >;
}

const isMysql = (url: string) => url.startsWith('mysql:');
const ignore = () => undefined;

async function typeOrmAt({ url, size: poolSize }: Place) {
  const { DataSource, EntitySchema } = await import('typeorm');
  const orders = new EntitySchema<{ id: number; key: string }>({
    name: 'orders',
    columns: { id: { type: Number, primary: true, generated: true }, key: { type: String } },
  });
  const type = isMysql(url) ? 'mysql' : 'postgres';
  const source = new DataSource({ type, url, poolSize, entities: [orders] });
  return { source: await source.initialize(), orders };
}

/** The libraries that make their own pool, on either database. */
export const ORMS = {
  async TypeORM(place) {
    const { source, orders } = await typeOrmAt(place);
    return {
      adapter: place.adapters.typeOrmAdapter(source),
      orm: source,
      insert: async (tx, key) => (await tx.getRepository(orders).save({ key })).id,
      execute: (tx, sql) => tx.query(sql),
      close: () => source.destroy(),
    };
  },

  async Knex({ url, size, adapters }) {
    const { default: open } = await import('knex');
    const knex = open({
      client: isMysql(url) ? 'mysql2' : 'pg',
      connection: url,
      pool: { min: 0, max: size },
      log: { warn: ignore },
    });
    return {
      adapter: adapters.knexAdapter(knex),
      bringsPool: true,
      orm: knex,
      async insert(tx, key) {
        const [inserted] = await tx('orders').insert({ key }, isMysql(url) ? undefined : 'id');
        return inserted.id ?? inserted;
      },
      execute: async (tx, sql) => tx.raw(sql),
      close: () => knex.destroy(),
    };
  },

  async Sequelize({ url, size, adapters }) {
    const { Sequelize, DataTypes } = await import('sequelize');
    const sequelize = new Sequelize(url, { logging: false, pool: { max: size } });
    const orders = sequelize.define('orders', { key: DataTypes.STRING }, { timestamps: false });
    return {
      adapter: adapters.sequelizeAdapter(sequelize),
      bringsPool: true,
      orm: sequelize,
      insert: async (transaction, key) =>
        (await orders.create({ key }, { transaction })).get('id') as number,
      execute: (transaction, sql) => sequelize.query(sql, { transaction }),
      close: () => sequelize.close(),
    };
  },

  async MikroORM({ url, size, adapters }) {
    const { MikroORM, EntitySchema }: any = await (isMysql(url)
      ? import('@mikro-orm/mysql')
      : import('@mikro-orm/postgresql'));
    const properties = { id: { type: 'number', primary: true }, key: { type: 'string' } };
    const orm = await MikroORM.init({
      clientUrl: url,
      pool: { min: 0, max: size },
      entities: [new EntitySchema({ name: 'Order', tableName: 'orders', properties })],
      driverOptions: { log: { warn: ignore } },
    });
    return {
      adapter: adapters.mikroOrmAdapter(orm),
      bringsPool: true,
      orm,
      async insert(em, key) {
        const order = em.create('Order', { key });
        await em.flush();
        return order.id;
      },
      execute: (em, sql) => em.execute(sql),
      close: () => orm.close(),
    };
  },

  async '@nestjs-cls/transactional'(place) {
    const { NestFactory } = await import('@nestjs/core');
    const { ClsModule } = await import('nestjs-cls');
    const { ClsPluginTransactional, TransactionHost } = await import('@nestjs-cls/transactional');
    const { TransactionalAdapterTypeOrm } =
      await import('@nestjs-cls/transactional-adapter-typeorm');
    const { source, orders } = await typeOrmAt(place);
    const providers = [{ provide: 'source', useValue: source }];
    const plugin = new ClsPluginTransactional({
      imports: [{ module: class Database {}, providers, exports: providers }],
      adapter: new TransactionalAdapterTypeOrm({ dataSourceToken: 'source' }),
    });
    const context = await NestFactory.createApplicationContext(
      { module: class Root {}, imports: [ClsModule.forRoot({ plugins: [plugin] })] },
      { logger: false, abortOnError: false },
    );
    const host: any = context.get(TransactionHost);
    const { clsAdapter, typeOrmAdapter } = place.adapters;
    return {
      adapter: clsAdapter(host, typeOrmAdapter(source)),
      bringsPool: true,
      orm: source,
      host,
      // Neither is passed the transaction. This is what @Transactional() does.
      insert: (_tx, key) =>
        host.withTransaction(async () => (await host.tx.getRepository(orders).save({ key })).id),
      execute: (_tx, sql) => host.tx.query(sql),
      close: () => source.destroy(),
    };
  },
} satisfies Record<string, (place: Place) => Promise<Library>>;
