import { afterAll, beforeAll, describe, test } from '@jest/globals';
import { MongoClient, type MongoClientOptions } from 'mongodb';
import { MongoBackend } from 'nestjs-idempotency-keys/mongodb';
import { backendContract, transactionContract } from 'nestjs-idempotency-keys/testing';
import { describeWith } from '../../support/describe-with.js';
import { INSTALL_MONGODB, MONGOD, startMongo, startMongod } from '../../support/mongodb-server.js';

const EVERY_CHECK = [...backendContract, ...transactionContract];

function keeps(
  checks: typeof backendContract,
  url: () => string,
  options: MongoClientOptions = {},
  collection?: string,
) {
  let client: MongoClient;
  let backend: MongoBackend;

  beforeAll(async () => {
    client = new MongoClient(url(), options);
    backend = new MongoBackend({ db: client.db(), collection, cleanupIntervalMs: 50 });
    const context = { production: true, storeTimeoutMs: 30_000 };
    await backend.start({ ...context, warn: console.warn, reportDataLoss: console.warn });
  });
  afterAll(async () => {
    await backend.stop();
    await client.close();
  });

  for (const check of checks) test.concurrent(check.name, () => check.run(backend));
}

describeWith(MONGOD, INSTALL_MONGODB)('MongoBackend keeps the contract', () => {
  let servers;
  beforeAll(async () => void (servers = await Promise.all([startMongo(), startMongod()])));
  afterAll(() => Promise.all(servers.map((server) => server.stop())));

  describe('on a replica set', () => keeps(EVERY_CHECK, () => servers[0].url));

  describe('on a standalone server', () => keeps(backendContract, () => servers[1].url));

  describe("with an odd name, the strict API and none of the client's usual defaults", () => {
    const options: MongoClientOptions = {
      serverApi: { version: '1', strict: true },
      w: 0,
      readPreference: 'secondary',
      readConcernLevel: 'available',
      retryWrites: false,
      raw: true,
      promoteBuffers: false,
      useBigInt64: true,
      ignoreUndefined: true,
      pkFactory: { createPk: () => 'the same for all' },
    };
    keeps(EVERY_CHECK, () => servers[0].url, options, `it's "支払い".x`);
  });
});
