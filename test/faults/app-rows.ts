import type { Driver, Store } from './stores.js';

/** The app's own table beside the records. It has no unique constraint, so a repeated insert shows. */
interface AppRows {
  create(client: any, space: string): Promise<unknown>;
  insert(tx: any, space: string, key: string, value: string): Promise<unknown>;
  /** The values of one key, or of all. */
  read(client: any, space: string, key?: string): Promise<{ value: string }[]>;
}

export type RowPlace = Pick<Store, 'driver' | 'space'>;

const IN_MYSQL: AppRows = {
  create: (pool, space) => pool.query(`CREATE TABLE ${space}_rows (owner text, value text)`),
  insert: (tx, space, ...row) => tx.query(`INSERT INTO ${space}_rows VALUES (?, ?)`, row),
  read: async (pool, space, key) =>
    (
      await pool.query(`SELECT value FROM ${space}_rows WHERE owner = coalesce(?, owner)`, [key])
    )[0],
};

/** For each driver that has transactions. */
export const APP_ROWS: Partial<Record<Driver, AppRows>> = {
  pg: {
    create: (pool, space) =>
      pool.query(`CREATE SCHEMA ${space}; CREATE TABLE ${space}.app_rows (owner text, value text)`),
    insert: (tx, space, ...row) => tx.query(`INSERT INTO ${space}.app_rows VALUES ($1, $2)`, row),
    async read(pool, space, key) {
      const sql = `SELECT value FROM ${space}.app_rows WHERE owner = coalesce($1, owner)`;
      return (await pool.query(sql, [key])).rows;
    },
  },
  mysql: IN_MYSQL,
  mariadb: IN_MYSQL,
  mongodb: {
    create: (db, space) => db.createCollection(`${space}_rows`),
    insert: (session, space, owner, value) =>
      session.client.db().collection(`${space}_rows`).insertOne({ owner, value }, { session }),
    read: (db, space, owner) =>
      db
        .collection(`${space}_rows`)
        .find(owner ? { owner } : {})
        .toArray(),
  },
};

export function insertRow({ driver, space }: RowPlace, tx: unknown, key: string, value: unknown) {
  return APP_ROWS[driver]!.insert(tx, space, key, JSON.stringify(value));
}

export async function readRows({ driver, space }: RowPlace, client: unknown, key?: string) {
  const rows = await APP_ROWS[driver]!.read(client, space, key);
  return rows.map(({ value }): any => JSON.parse(value));
}
