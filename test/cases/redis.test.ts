import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll } from '@jest/globals';
import { Redis } from 'ioredis';
import { RedisBackend } from 'nestjs-idempotency-keys/redis';
import { describeWith } from '../support/describe-with.js';
import { HAS_REDIS, INSTALL_REDIS, sharedRedis } from '../support/redis-server.js';
import { everyCase } from './every-case.js';

describeWith(HAS_REDIS, INSTALL_REDIS)('every case on Redis', () => {
  const run = `test-${randomUUID()}`;
  let backends = 0;
  let server;
  let client: Redis;
  beforeAll(async () => {
    server = await sharedRedis();
    client = new Redis(server.url);
  });
  afterAll(async () => {
    for await (const keys of client.scanStream({ match: `*${run}*`, count: 1000 })) {
      if (keys.length > 0) await client.del(keys);
    }
    client.disconnect();
    await server.stop();
  });

  everyCase(() => new RedisBackend({ client, keyPrefix: `${run}-${backends++}:` }));
});
