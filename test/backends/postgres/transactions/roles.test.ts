import { beforeAll, describe, expect, jest, test } from '@jest/globals';
import pg from 'pg';
import { describeWith } from '../../../support/describe-with.js';
import { INSTALL_POSTGRES, POSTGRES } from '../../../support/postgres-server.js';
import { LIBRARIES } from './libraries.js';
import { MODES, useWorkshop, type Visit } from '../../sql/workshop.js';
import { database } from './database.js';

const SETTINGS = [
  'SET LOCAL ROLE tenant',
  'SET ROLE tenant',
  `SELECT set_config('role', 'tenant', true), set_config('search_path', '', true)`,
  'SET LOCAL SESSION AUTHORIZATION tenant',
  'SET SESSION AUTHORIZATION tenant',
];

describeWith(POSTGRES, INSTALL_POSTGRES)('work that takes another role', () => {
  const workshop = useWorkshop(database);
  const asTenant = (setting: string) => async (visit: Visit) => {
    await visit.execute(setting);
    await visit.execute(`INSERT INTO public.orders (key) VALUES ('${visit.attempt.key}')`);
  };
  const rolesAtCommit = async (key: string) =>
    (await workshop.server.query(`SELECT name FROM seen WHERE key = '${key}'`)).map(
      ({ name }) => name,
    );

  beforeAll(() =>
    workshop.server.query(`
      CREATE ROLE tenant;
      CREATE TABLE seen (key text, name text);
      GRANT ALL ON orders, orders_id_seq, seen TO tenant;
      CREATE FUNCTION note_role() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN INSERT INTO public.seen VALUES (NEW.key, current_user); RETURN NULL; END';
      CREATE CONSTRAINT TRIGGER note_role AFTER INSERT ON orders INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION note_role()`),
  );

  // The tenant may look into the first schema, and not into the second.
  describe.each(['public', 'private'])('with records in the schema %s', (schema) => {
    describe.each(Object.keys(LIBRARIES))('on %s', (library) => {
      test.each(MODES)('commits %s under that role, and leaves it to nobody', async (mode) => {
        const { run, runs } = await workshop.open({ library, mode, schema });
        for (const [index, setting] of SETTINGS.entries()) {
          const [key, nextKey] = [`${workshop.key}-${index}`, `${workshop.key}-${index}-next`];
          await run(asTenant(setting), { key });
          await run(asTenant(setting), { key });
          await run(asTenant('SET LOCAL search_path = nowhere'), { key: nextKey });
          expect([await rolesAtCommit(key), await rolesAtCommit(nextKey)]).toEqual([
            ['tenant'],
            ['postgres'],
          ]);
        }
        expect(runs).toHaveLength(SETTINGS.length * 2);
      });
    });

    test('may roll back to a savepoint', async () => {
      const { run } = await workshop.open({ mode: 'a handler', schema });
      await run(asTenant('SET LOCAL ROLE tenant; SAVEPOINT a; ROLLBACK TO a'));
      expect(await workshop.rows()).toBe(1);
    });
  });

  test('costs other work no statement where every role may look into the schema', async () => {
    const { run } = await workshop.open({ mode: 'a handler' });
    await run(() => 1, { key: `${workshop.key}-warm-up` });
    const query = jest.spyOn(pg.Client.prototype, 'query');
    await run(() => 1);
    const texts = query.mock.calls.map(([sent]: any[]) => sent.text ?? sent);
    query.mockRestore();
    expect(texts.filter((text) => !text.startsWith('CALL'))).toEqual([
      expect.stringMatching(/^BEGIN/),
      expect.stringContaining('idempotency_keys_save'),
      'COMMIT',
    ]);
  });

  test('commits for an app that has taken a role of its own, and gets a tenant while it runs', async () => {
    await workshop.server.query(`
      CREATE ROLE app; CREATE ROLE login LOGIN NOINHERIT IN ROLE app;
      CREATE SCHEMA own AUTHORIZATION app; GRANT USAGE ON SCHEMA own TO login;
      GRANT ALL ON orders, orders_id_seq, seen TO app`);
    const connectionString = workshop.server.url.replace('postgres@', 'login@');
    const pool = { connectionString, options: '-c role=app' };
    const { run } = await workshop.open({ mode: 'a handler', schema: 'own', pool });
    await run(undefined, { key: `${workshop.key}-before` });
    await workshop.server.query('GRANT tenant TO login');
    await run(asTenant('SET ROLE tenant')).catch(() => run(asTenant('SET ROLE tenant')));
    await run(undefined, { key: `${workshop.key}-after` });
    expect(await rolesAtCommit(workshop.key)).toEqual(['tenant']);
    expect(await rolesAtCommit(`${workshop.key}-after`)).toEqual(['app']);
  });
});
