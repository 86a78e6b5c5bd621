import { createPool } from 'mysql2/promise';
import * as adapters from 'nestjs-idempotency-keys/mysql';
import { startMysql, type Flavour } from '../../../support/mysql-server.js';
import type { Database } from '../../sql/database.js';
import { ORMS, type Library, type Place } from '../../sql/orms.js';
import { generateClient } from '../../sql/prisma.js';

export async function prismaAt({ url, size }: Place, options = { useTextProtocol: true }) {
  const { PrismaMariaDb } = await import('@prisma/adapter-mariadb');
  const { PrismaClient } = await import('./prisma-client/client.js');
  const adapter = new PrismaMariaDb(`${url}?connectionLimit=${size}&minimumIdle=1`, options);
  const prisma = new PrismaClient({ adapter });
  return {
    adapter: adapters.prismaAdapter(prisma),
    insert: async (tx, key) => (await tx.orders.create({ data: { key } })).id,
    execute: async (tx, sql) => tx.$executeRawUnsafe(sql),
    close: () => prisma.$disconnect(),
  };
}

const LIBRARIES: Record<string, (place: Place) => Promise<Library>> = {
  mysql2: async () => ({
    insert: async (tx, key) =>
      (await tx.query('INSERT INTO orders VALUES (DEFAULT, ?)', [key]))[0].insertId,
    execute: (tx, sql) => tx.query(sql),
  }),
  Prisma: prismaAt,
  ...ORMS,
};

export const databaseOn = (flavour: Flavour): Database => ({
  module: import.meta.url,
  adapters,
  libraries: Object.keys(LIBRARIES),

  async start() {
    const [server] = await Promise.all([startMysql(flavour), generateClient(import.meta.url)]);
    await server.query(
      'CREATE TABLE orders (id int AUTO_INCREMENT PRIMARY KEY, `key` varchar(99))',
    );
    return server;
  },

  async open(url, { library: name = 'mysql2', size }) {
    const pool = createPool({ uri: url, connectionLimit: size });
    const library = await (LIBRARIES[name] ?? name)({ url, size, adapters });
    const { adapter, bringsPool } = library;
    const backend = new adapters.MysqlBackend({ pool: bringsPool ? undefined : pool, adapter });
    const close = async () => {
      await library.close?.();
      await pool.end();
    };
    return { pool, library, backend, close };
  },

  sleep: 'SELECT SLEEP(600)',
  sleepers: `SELECT id FROM information_schema.processlist WHERE info = 'SELECT SLEEP(600)'`,
  // This fails while a transaction holds an order. `innodb_trx` goes stale when it is polled.
  transactions: `SELECT id FROM orders WHERE orders.key = 'none' FOR UPDATE NOWAIT`,
});

export const database = databaseOn('mysql');
