import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { typeOrmAdapter, type PostgresBackend } from 'nestjs-idempotency-keys/postgres';
import { DataSource } from 'typeorm';
import { run } from '../../package/run.js';
import { describeWith } from '../../support/describe-with.js';
import { HAS_POSTGRES } from '../../support/postgres-server.js';
import { findProgram } from '../../support/programs.js';
import { newClaim, useDatabase } from './database.js';

const EVERY_BYTE = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
const CAN_BUILD = HAS_POSTGRES && findProgram('pg_config');

describeWith(CAN_BUILD, 'apt-get install postgresql libpq-dev')('With pg-native installed', () => {
  const database = useDatabase();
  let folder, driver, nativeDriver;

  // Not in this project's node_modules, where TypeORM would pick it in every other test.
  beforeAll(async () => {
    folder = mkdtempSync(join(tmpdir(), 'idempotency-pg-native-'));
    writeFileSync(join(folder, 'package.json'), '{}');
    await run(folder, 'npm', 'install', 'pg@8', 'pg-native@3');
    const load = createRequire(join(folder, 'package.json'));
    [driver, nativeDriver] = [load('pg'), load('pg-native')];
  });
  afterAll(() => rmSync(folder, { recursive: true, force: true }));

  async function withTypeOrm(
    options: object,
    use: (backend: Promise<PostgresBackend>) => Promise<void>,
  ) {
    const source = new DataSource({ type: 'postgres', url: database.url, driver, ...options });
    await source.initialize();
    await use(database.start({ pool: (source.driver as any).master })).finally(() =>
      source.destroy(),
    );
  }

  test('start-up refuses a native pool, and says what to use', async () => {
    const pool = new driver.native.Pool({ connectionString: database.url });
    await expect(database.start({ pool }).finally(() => pool.end())).rejects.toThrow(
      /pg-native.*use pg\.Pool/,
    );
  });

  test("start-up refuses TypeORM's pool, and names the option that helps", () =>
    withTypeOrm({ nativeDriver }, (starting) =>
      expect(starting).rejects.toThrow('nativeDriver: false'),
    ));

  test('an adapter on a native connection, beside a JavaScript pool, saves every byte', async () => {
    const source = new DataSource({ type: 'postgres', url: database.url, driver, nativeDriver });
    await source.initialize();
    try {
      const backend = await database.start({ adapter: typeOrmAdapter(source) });
      const claim = newClaim();
      await backend.claim(claim);
      await backend.transactions.run(undefined, async (open) => {
        await open.finish(claim.id, claim.owner, EVERY_BYTE);
      });
      expect(await backend.read(claim.id)).toMatchObject({ result: EVERY_BYTE });
    } finally {
      await source.destroy();
    }
  });

  test('with nativeDriver: false, every byte value is stored as it is', () =>
    withTypeOrm({ nativeDriver: false }, async (starting) => {
      const backend = await starting;
      const claim = newClaim();
      await backend.claim(claim);
      await backend.finish(claim.id, claim.owner, EVERY_BYTE);
      expect(await backend.read(claim.id)).toMatchObject({ result: EVERY_BYTE });
    }));
});
