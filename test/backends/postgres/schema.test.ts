import { readFileSync } from 'node:fs';
import { afterEach, beforeEach, describe, expect, test } from '@jest/globals';
import { migrationSql, type PostgresBackend } from 'nestjs-idempotency-keys/postgres';
import { DataSource } from 'typeorm';
import { describeWith } from '../../support/describe-with.js';
import { HAS_POSTGRES, INSTALL_POSTGRES } from '../../support/postgres-server.js';
import { newClaim, useDatabase } from './database.js';

const RESULT = Buffer.from('201 paid');
const LONG_TEXT = 'x'.repeat(5000);
const REVISION_1 = readFileSync(new URL('revision-1.sql', import.meta.url), 'utf8');
const TABLES = ['', '_renewals', '_label_parts', '_version'];

describeWith(HAS_POSTGRES, INSTALL_POSTGRES)("PostgresBackend's schema", () => {
  const database = useDatabase();
  /** Runs SQL in which `~` stands for the table of records, and `@` for the schema. */
  const sql = (text: string) =>
    database.query(text.replaceAll('~', '@.idempotency_keys').replaceAll('@', database.schema));
  const migrate = () => database.query(migrationSql({ schema: database.schema }));
  const installRevision1 = () =>
    database.query(REVISION_1.replaceAll(/(?<=["'])released(?=["'])/g, database.schema));

  async function expectToWork(backend: PostgresBackend) {
    const { id, owner } = newClaim();
    expect(await backend.claim(newClaim({ id, owner }))).toBeUndefined();
    expect(await backend.append(id, owner, 'next', 60_000, LONG_TEXT)).toBe(true);
    expect(await backend.read(id)).toMatchObject({ label: LONG_TEXT });
    await backend.transactions.run(undefined, async (open) => {
      expect(await open.finish(id, 'next', RESULT)).toBe(true);
    });
    expect(await backend.claim(newClaim({ id }))).toMatchObject({ result: RESULT });
    return id;
  }

  describe('is repaired', () => {
    const objects = () =>
      sql(`SELECT relname::text AS name FROM pg_class WHERE relnamespace = '@'::regnamespace
        UNION ALL SELECT conname FROM pg_constraint WHERE connamespace = '@'::regnamespace
        UNION ALL SELECT proname FROM pg_proc WHERE pronamespace = '@'::regnamespace
        UNION ALL SELECT version::text FROM ~_version ORDER BY 1`);

    test.each([
      'DROP TABLE ~_renewals',
      'DROP TABLE ~_label_parts',
      'DROP TABLE ~_version',
      'DELETE FROM ~_version',
      'DROP TYPE ~_item CASCADE',
      'DROP INDEX ~_finished, ~_unfinished',
      'ALTER TABLE ~ DROP CONSTRAINT idempotency_keys_pkey CASCADE',
    ])('after %s, and keeps its records', async (damage) => {
      const id = await expectToWork(await database.start());
      const whole = await objects();
      for (const repair of [() => database.start(), migrate]) {
        await sql(damage);
        await repair();
        expect(await objects()).toEqual(whole);
      }
      const backend = await database.start({ migrate: false });
      expect(await backend.read(id)).toMatchObject({ result: RESULT });
      await expectToWork(backend);
    });

    test('after any one routine is dropped', async () => {
      const pool = database.pool();
      await database.start({ pool });
      const whole = await objects();
      const routines = await sql(
        `SELECT oid::regprocedure AS name FROM pg_proc WHERE pronamespace = '@'::regnamespace`,
      );
      for (const { name } of routines) {
        await sql(`DROP ROUTINE ${name}`);
        await database.start({ pool });
        expect(await objects()).toEqual(whole);
      }
    });

    test.each([
      ['this release', migrate],
      ['revision 1', installRevision1],
    ])("after TypeORM's dropSchema on %s, so that revision 1 starts too", async (_, install) => {
      await install();
      const { url, schema } = database;
      await (
        await new DataSource({ type: 'postgres', url, schema, dropSchema: true }).initialize()
      ).destroy();
      await expect(database.start({ migrate: false })).rejects.toThrow('Run the SQL');
      const backends = await Promise.all([database.start(), database.start(), database.start()]);
      await installRevision1();
      expect(await sql('TABLE ~_version')).toEqual([{ version: 1 }]);
      for (const backend of backends) await expectToWork(backend);
    });

    test('after every table is truncated, and a running backend goes on', async () => {
      const backend = await database.start();
      await expectToWork(backend);
      await sql(`TRUNCATE ${TABLES.map((suffix) => `~${suffix}`).join()} RESTART IDENTITY`);
      await expectToWork(backend);
      await expectToWork(await database.start({ migrate: false }));
      await database.start();
      expect(await sql('TABLE ~_version')).toEqual([{ version: 1 }]);
    });

    test("after the records are dropped, whose leases do not count for the ids' next ones", async () => {
      const backend = await database.start();
      const claim = newClaim();
      await backend.claim(claim);
      await backend.append(claim.id, claim.owner, 'next', 0, LONG_TEXT);
      await sql('DROP TABLE ~ CASCADE');
      await expect(backend.claim(claim)).rejects.toThrow(/dropped. Restart the app/);
      await database.start();
      await backend.claim(claim);
      expect(await backend.read(claim.id)).toMatchObject({ leaseHeld: true });
      expect(await sql('TABLE ~_label_parts')).toEqual([]);
    });
  });

  describe('with other roles', () => {
    const GRANT_TO_APP = `GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA @ TO @_app`;
    const poolOf = (role: string) =>
      database.pool({ options: `-c role=${database.schema}_${role}` });
    const startAsApp = () => database.start({ pool: poolOf('app'), migrate: false });
    let roles: string;

    beforeEach(async () => {
      roles = `${database.schema}_app, ${database.schema}_other`;
      await sql(`CREATE SCHEMA @; CREATE ROLE @_app LOGIN; CREATE ROLE @_other;
        GRANT USAGE ON SCHEMA @ TO ${roles};
        ALTER DEFAULT PRIVILEGES IN SCHEMA @ GRANT ALL ON TABLES TO @_other;
        ALTER DEFAULT PRIVILEGES IN SCHEMA @ GRANT ALL ON SEQUENCES TO @_other;
        ALTER DEFAULT PRIVILEGES IN SCHEMA @ GRANT ALL ON ROUTINES TO @_other`);
    });
    afterEach(() => sql(`DROP OWNED BY ${roles}; DROP ROLE ${roles}`));

    async function expectOtherToBeShutOut() {
      const pool = poolOf('other');
      const records = `${database.schema}.idempotency_keys`;
      for (const statement of [
        ...TABLES.flatMap((suffix) => [
          `TABLE ${records}${suffix}`,
          `DELETE FROM ${records}${suffix}`,
        ]),
        `SELECT setval('${records}_label_parts_place_seq', 1)`,
        `CALL ${records}_batch('{}', '{}', '{"(list,0,,0,,,,,0,3)"}', '', NULL)`,
      ]) {
        await expect(pool.query(statement)).rejects.toThrow('permission denied');
      }
    }

    test('gives no role the records by default', async () => {
      await sql(
        'ALTER ROLE @_other LOGIN; ALTER DEFAULT PRIVILEGES IN SCHEMA @ GRANT SELECT ON TABLES TO PUBLIC',
      );
      await migrate();
      await expectOtherToBeShutOut();
      await sql(GRANT_TO_APP);
      await expectToWork(await startAsApp());
      expect(database.warnings).toEqual([]);
    });

    test('takes them back in an upgrade at start-up', async () => {
      await sql('ALTER ROLE @_other LOGIN');
      await installRevision1();
      await sql(GRANT_TO_APP);
      await database.start();
      await expectOtherToBeShutOut();
      await expectToWork(await startAsApp());
    });

    test("takes them back in an upgrade by migrationSql(), but not from an app's role that has them by default too", async () => {
      await sql('ALTER DEFAULT PRIVILEGES IN SCHEMA @ GRANT ALL ON TABLES TO @_app');
      await installRevision1();
      await sql(GRANT_TO_APP);
      await migrate();
      await expectOtherToBeShutOut();
      await expectToWork(await startAsApp());
      expect(database.warnings).toEqual([]);
    });

    test('takes back what a restored dump has given them', async () => {
      await migrate();
      await sql('GRANT ALL ON ALL TABLES IN SCHEMA @ TO @_other');
      await database.start();
      await expectOtherToBeShutOut();
    });

    test('warns of a role that may be another app, with a statement that shuts it out', async () => {
      await sql('ALTER ROLE @_other LOGIN');
      await installRevision1();
      await sql(GRANT_TO_APP);
      await migrate();
      await startAsApp();
      expect(database.warnings).toEqual([expect.stringContaining('let other roles read')]);
      await database.query(database.warnings[0]!.split('run: ')[1]!);
      await expectOtherToBeShutOut();
      await expectToWork(await startAsApp());
    });

    test('names a missing right at start-up, and when it is taken away later', async () => {
      await migrate();
      await sql(GRANT_TO_APP);
      const backend = await startAsApp();
      await sql('REVOKE INSERT ON ~, ~_label_parts FROM @_app');
      await expect(startAsApp()).rejects.toThrow(/_app lacks INSERT on .*_label_parts. Run: GRANT/);
      await expect(backend.claim(newClaim())).rejects.toThrow(/permission denied.*role needs/);
      await sql(`${GRANT_TO_APP}; REVOKE USAGE ON SCHEMA @ FROM @_app`);
      await expect(startAsApp()).rejects.toThrow(/permission denied for schema.*needs USAGE/);
    });
  });
});
