import { afterAll, beforeAll, describe, test } from '@jest/globals';
import Database from 'better-sqlite3';
import { SqliteBackend } from 'nestjs-idempotency-keys/sqlite';
import { backendContract } from 'nestjs-idempotency-keys/testing';
import { CONTEXT } from './records.js';
import { newFile } from './support.js';

describe.each([
  ['default settings', '', {}],
  [
    'WAL, UTF-16, BigInts and an odd name',
    "PRAGMA encoding = 'UTF-16'; PRAGMA journal_mode = WAL; PRAGMA reverse_unordered_selects = ON",
    { table: `it's "ours"; -- / 支払い.x` },
  ],
])('SqliteBackend keeps the contract on better-sqlite3 with %s', (_, settings, location) => {
  const database = new Database(newFile()).exec(settings).defaultSafeIntegers(settings !== '');
  const backend = new SqliteBackend({ database, cleanupIntervalMs: 50, ...location });

  beforeAll(() => backend.start(CONTEXT));
  afterAll(async () => {
    await backend.stop();
    database.close();
  });

  for (const check of backendContract) test.concurrent(check.name, () => check.run(backend));
});
