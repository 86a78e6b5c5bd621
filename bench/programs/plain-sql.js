import { hash } from 'node:crypto';
import { openPool } from './libraries.js';

const CLAIM = `INSERT INTO plain_keys VALUES ($1, $2, now() + interval '1 day') ON CONFLICT DO NOTHING`;
const SAVE = 'UPDATE plain_keys SET result = $2 WHERE key = $1';
const READ = 'SELECT fingerprint, result FROM plain_keys WHERE key = $1';

/** What one would write by hand: two prepared statements for each call, and no lease or clean-up. */
export async function openPlainSql() {
  const pool = openPool();
  await pool.query(`CREATE TABLE IF NOT EXISTS plain_keys
    (key text PRIMARY KEY, fingerprint text NOT NULL, expires_at timestamptz NOT NULL, result text)`);

  return async (key, payload, work) => {
    const fingerprint = hash('sha256', JSON.stringify(payload), 'base64url');
    const claim = await pool.query({ name: 'claim', text: CLAIM, values: [key, fingerprint] });
    if (claim.rowCount === 0) {
      const [saved] = (await pool.query({ name: 'read', text: READ, values: [key] })).rows;
      if (saved.fingerprint !== fingerprint) throw new Error('The payload differs.');
      return JSON.parse(saved.result);
    }
    const result = await work();
    await pool.query({ name: 'save', text: SAVE, values: [key, JSON.stringify(result)] });
    return result;
  };
}
