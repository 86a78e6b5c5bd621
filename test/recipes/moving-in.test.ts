import { readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { UseGuards } from '@nestjs/common';
import { PostgresBackend } from 'nestjs-idempotency-keys/postgres';
import { useDatabase } from '../backends/postgres/database.js';
import { describeWith } from '../support/describe-with.js';
import { HAS_POSTGRES, INSTALL_POSTGRES } from '../support/postgres-server.js';
import { recipe } from '../support/recipe.js';
import { startShop } from '../support/shop.js';

const SQL = Array.from(
  readFileSync('docs/moving-in.md', 'utf8').matchAll(/```sql\n(.*?)```/gs),
  ([, code]) => code!,
);
const keysOf = (name: string, length: number) => Array.from({ length }, (_, at) => name + at);

describeWith(HAS_POSTGRES, INSTALL_POSTGRES)('moving in from a table', () => {
  const database = useDatabase();

  test('no key runs twice, and every retry gets its first reply', async () => {
    const { schema } = database;
    const pool = database.pool({ options: `-c search_path=${schema}` });
    await pool.query(`CREATE SCHEMA ${schema}; ${SQL[0]}`);
    const runs: string[] = [];
    const charge = (key: string) => ({ charge: runs.push(key) });

    /** The app's own code, as the page describes it. */
    async function payOld(key: string) {
      const row = ['u1', key];
      const where = 'WHERE user_id = $1 AND key = $2';
      const insert = 'INSERT INTO old_keys (user_id, key) VALUES ($1, $2) ON CONFLICT DO NOTHING';
      if ((await pool.query(insert, row)).rowCount === 0) return;
      const body = charge(key);
      if (key === 'crashed') return;
      await pool.query(`UPDATE old_keys SET status = 201, body = $3 ${where}`, [...row, body]);
    }
    const { OldKeys } = await recipe('moving-in.md', 'class OldKeys');
    const signIn = (request, _response, next) => ((request.user = { id: 'u1' }), next());
    const deploy = (guards: MethodDecorator[]) =>
      startShop({
        options: { backend: new PostgresBackend({ pool, schema }) },
        providers: [OldKeys, { provide: 'POOL', useValue: pool }],
        configure: (app) => app.use(signIn),
        outer: guards,
        handler: ({ attempt }) => charge(attempt.key),
      });

    const [early, contested, late] = [keysOf('early', 20), keysOf('both', 40), keysOf('late', 20)];
    await Promise.all([...early, 'crashed'].map(payOld));
    await pool.query(SQL[1]!);
    const guarded = await deploy([UseGuards(OldKeys)]);
    for (const [at, key] of contested.entries()) {
      // Each side gets some keys first, and the rest are raced for.
      if (at % 4 === 0) await guarded.pay({ key });
      await Promise.all([guarded.pay({ key }), payOld(key)]);
    }
    expect(guarded.runs).toBeGreaterThanOrEqual(10);
    expect((await guarded.pay({ key: 'crashed' })).status).toBe(409);

    const copier = guarded.app.get(OldKeys);
    const traffic = [...early.slice(10), ...late].map((key) => guarded.pay({ key }));
    expect(await copier.copyAll()).toMatchObject([{ key: 'crashed' }]);
    for (const { status } of await Promise.all(traffic)) expect(status).toBeLessThan(300);
    const found = { charge: runs.indexOf('crashed') + 1 };
    await pool.query("UPDATE old_keys SET status = 201, body = $1 WHERE key = 'crashed'", [found]);
    expect(await copier.copyAll()).toEqual([]);

    const final = await deploy([]);
    await pool.query('DROP TABLE old_keys');
    const keys = [...early, ...contested, ...late, 'crashed'];
    for (const key of keys) {
      const json = { charge: runs.indexOf(key) + 1 };
      expect(await final.pay({ key })).toMatchObject({ replayed: true, json });
    }
    expect(runs.toSorted()).toEqual(keys.toSorted());
  });
});
