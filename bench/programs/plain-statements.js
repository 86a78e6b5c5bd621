import { hash } from 'node:crypto';
import { openMongo, openMysql, openPool, openSqlite } from './libraries.js';
import { setup } from './serve.js';

const DAY_MS = 86_400_000;

async function inMysql() {
  const pool = openMysql();
  await pool.query(`CREATE TABLE IF NOT EXISTS plain_keys (id varbinary(255) PRIMARY KEY,
    fingerprint char(43) NOT NULL, expires_at datetime NOT NULL, result text)`);
  const claim = 'INSERT IGNORE INTO plain_keys VALUES (?, ?, now() + INTERVAL 1 DAY, NULL)';
  const read = 'SELECT fingerprint, result FROM plain_keys WHERE id = ?';
  return {
    claim: async (...values) => (await pool.execute(claim, values))[0].affectedRows === 1,
    read: async (key) => (await pool.execute(read, [key]))[0][0],
    save: (key, result) =>
      pool.execute('UPDATE plain_keys SET result = ? WHERE id = ?', [result, key]),
  };
}

/** Each makes its table, and gives three statements. Every write is durable when it is answered. */
const STATEMENTS = {
  async postgres() {
    const pool = openPool();
    await pool.query(`CREATE TABLE IF NOT EXISTS plain_keys
      (key text PRIMARY KEY, fingerprint text NOT NULL, expires_at timestamptz NOT NULL, result text)`);
    const prepared =
      (name, text) =>
      (...values) =>
        pool.query({ name, text, values });
    const claim = prepared(
      'claim',
      `INSERT INTO plain_keys VALUES ($1, $2, now() + interval '1 day') ON CONFLICT DO NOTHING`,
    );
    const read = prepared('read', 'SELECT fingerprint, result FROM plain_keys WHERE key = $1');
    return {
      claim: async (...values) => (await claim(...values)).rowCount === 1,
      read: async (key) => (await read(key)).rows[0],
      save: prepared('save', 'UPDATE plain_keys SET result = $2 WHERE key = $1'),
    };
  },

  mysql: inMysql,
  mariadb: inMysql,

  mongodb() {
    const keys = openMongo().collection('plain_keys', { writeConcern: { w: 'majority' } });
    const isTaken = (error) => (error.code === 11_000 ? false : Promise.reject(error));
    return {
      claim: (_id, fingerprint) =>
        keys
          .insertOne({ _id, fingerprint, expiresAt: new Date(Date.now() + DAY_MS) })
          .then(() => true, isTaken),
      read: (_id) => keys.findOne({ _id }),
      save: (_id, result) => keys.updateOne({ _id }, { $set: { result } }),
    };
  },

  sqlite() {
    const database = openSqlite();
    database.exec(`PRAGMA synchronous = FULL; CREATE TABLE IF NOT EXISTS plain_keys
      (key text PRIMARY KEY, fingerprint text NOT NULL, expires_at integer NOT NULL, result text)`);
    const claim = database.prepare('INSERT OR IGNORE INTO plain_keys VALUES (?, ?, ?, NULL)');
    const read = database.prepare('SELECT fingerprint, result FROM plain_keys WHERE key = ?');
    const save = database.prepare('UPDATE plain_keys SET result = ? WHERE key = ?');
    return {
      claim: (key, fingerprint) => claim.run(key, fingerprint, Date.now() + DAY_MS).changes === 1,
      read: (key) => read.get(key),
      save: (key, result) => save.run(result, key),
    };
  },
};

/** What one would write by hand: two statements for each call, and no lease or clean-up. */
export async function openPlainStatements() {
  const { claim, read, save } = await STATEMENTS[setup.backend]();

  return async (key, payload, work) => {
    const fingerprint = hash('sha256', JSON.stringify(payload), 'base64url');
    if (!(await claim(key, fingerprint))) {
      const saved = await read(key);
      if (saved.fingerprint !== fingerprint) throw new Error('The payload differs.');
      return JSON.parse(saved.result);
    }
    const result = await work();
    await save(key, JSON.stringify(result));
    return result;
  };
}
