import * as adapters from 'nestjs-idempotency-keys/postgres';
import pg from 'pg';
import { ORMS, type Library } from '../../sql/orms.js';
import { generateClient } from '../../sql/prisma.js';

export type { Library };
const { clsAdapter, drizzleAdapter, kyselyAdapter, prismaAdapter } = adapters;

export const generatePrismaClient = () => generateClient(import.meta.url);

/** An adapter as an app would write it, on a pool that the backend does not know. */
export function ownAdapter(url: string, showsClient: boolean): Library {
  const pool = new pg.Pool({ connectionString: url });
  return {
    adapter: {
      async transaction(body) {
        const client = await pool.connect();
        try {
          await client.query('BEGIN');
          await body(client);
          await client.query('COMMIT');
        } catch (error) {
          await client.query('ROLLBACK');
          throw error;
        } finally {
          client.release();
        }
      },
      query: async (client, sql, parameters) => (await client.query(sql, parameters)).rows,
      ...(showsClient && { client: (client) => client }),
    },
    insert: async (tx, key) =>
      (await tx.query('INSERT INTO orders (key) VALUES ($1) RETURNING id', [key])).rows[0].id,
    execute: (tx, sql) => tx.query(sql),
    close: () => pool.end(),
  };
}

export const LIBRARIES: Record<string, (pool: pg.Pool) => Promise<Library>> = {
  pg: async () => ({
    insert: async (tx, key) =>
      (await tx.query('INSERT INTO orders (key) VALUES ($1) RETURNING id', [key])).rows[0].id,
    execute: (tx, sql) => tx.query(sql),
  }),

  async Prisma(pool) {
    const { PrismaPg } = await import('@prisma/adapter-pg');
    const { PrismaClient } = await import('./prisma-client/client.js');
    const prisma = new PrismaClient({ adapter: new PrismaPg(pool) });
    return {
      adapter: prismaAdapter(prisma),
      insert: async (tx, key) => (await tx.orders.create({ data: { key } })).id,
      execute: async (tx, sql) => tx.$executeRawUnsafe(sql),
      close: () => prisma.$disconnect(),
    };
  },

  async Drizzle(pool) {
    const { sql } = await import('drizzle-orm');
    const { drizzle } = await import('drizzle-orm/node-postgres');
    const { pgTable, serial, text } = await import('drizzle-orm/pg-core');
    const orders = pgTable('orders', { id: serial(), key: text() });
    return {
      adapter: drizzleAdapter(drizzle(pool), sql),
      insert: async (tx, key) => (await tx.insert(orders).values({ key }).returning())[0].id,
      execute: async (tx, statement) => tx.execute(statement),
    };
  },

  async Kysely(pool) {
    const { Kysely, PostgresDialect, sql } = await import('kysely');
    return {
      adapter: kyselyAdapter(new Kysely({ dialect: new PostgresDialect({ pool }) }), sql),
      insert: async (tx, key) =>
        (await tx.insertInto('orders').values({ key }).returning('id').executeTakeFirst()).id,
      execute: async (tx, statement) => sql.raw(statement).execute(tx),
    };
  },

  ...Object.fromEntries(
    Object.entries(ORMS).map(([name, open]) => [
      name,
      ({ options }: pg.Pool) =>
        open({ url: options.connectionString!, size: options.max, adapters }),
    ]),
  ),
};

/** Leaves `pool` out for a library that brings its own. */
export function backendOn(pool: pg.Pool, { adapter, bringsPool }: Library, options = {}) {
  return new adapters.PostgresBackend({ pool: bringsPool ? undefined : pool, adapter, ...options });
}

/** The host's options are those that the plugin's adapter for Drizzle gives it. */
export async function drizzleBehindHost(pool: pg.Pool): Promise<Library> {
  const { TransactionHost } = await import('@nestjs-cls/transactional');
  const { sql } = await import('drizzle-orm');
  const { drizzle } = await import('drizzle-orm/node-postgres');
  const db = drizzle(pool);
  const host: any = new TransactionHost({
    getFallbackInstance: () => db,
    wrapWithTransaction: async (_options, body, setTx) =>
      db.transaction(async (tx) => (setTx(tx), body())),
  } as any);
  return {
    ...(await LIBRARIES.Drizzle!(pool)),
    adapter: clsAdapter(host, drizzleAdapter(db, sql)),
  };
}
