import { describe, expect, test } from '@jest/globals';
import { RedisBackend } from 'nestjs-idempotency-keys/redis';
import { createClient } from 'redis';
import { describeWith } from '../../support/describe-with.js';
import { eventually } from '../../support/eventually.js';
import { freePort } from '../../support/programs.js';
import { DRIVERS } from '../../support/redis-clients.js';
import { INSTALL_REDIS, REDIS_SERVER } from '../../support/redis-server.js';
import { PRODUCTION } from './claims.js';
import { open } from './open.js';

describe('the options of RedisBackend', () => {
  const client = createClient({ password: 'hunter2' });

  test.each([
    ['nothing', undefined, 'client must be a client of ioredis'],
    ['a URL', 'redis://:hunter2@127.0.0.1', 'new RedisBackend({ client })'],
    ['a bare client', client, 'new RedisBackend({ client })'],
    ['a URL as the client', { client: 'redis://:hunter2@127.0.0.1' }, 'not a URL'],
    ['a promise of a client', { client: Promise.resolve(client) }, 'or a promise'],
    ['a misspelt option', { client, prefix: 'a:' }, "no option 'prefix'"],
    ['an empty hash tag', { client, keyPrefix: 'a{}' }, 'keyPrefix must be text without {}'],
    [
      'text for a flag',
      { client, acceptDataLoss: 'false' },
      'acceptDataLoss must be true or false',
    ],
  ])('refuse %s, and show no password', (_, options, message) => {
    const make = () => new RedisBackend(options as never);
    expect(make).toThrow(message);
    expect(make).not.toThrow('hunter2');
  });
});

describeWith(REDIS_SERVER, INSTALL_REDIS)('the start-up check of RedisBackend', () => {
  test.each([
    ['maxmemory-policy volatile-lru', 'maxmemory-policy is volatile-lru. Set it to noeviction'],
    ['appendonly no', 'Set appendonly to yes'],
  ])(
    'with %s refuses production, warns once elsewhere, and can be waived',
    async (line, remedy) => {
      const { client, backend } = await open({ config: [line] });
      await expect(backend.start(PRODUCTION)).rejects.toThrow(remedy);

      const warnings: string[] = [];
      const elsewhere = { ...PRODUCTION, production: false, warn: (text) => warnings.push(text) };
      await backend.start(elsewhere);
      await backend.start(elsewhere);
      await new RedisBackend({ client, acceptDataLoss: true }).start({
        ...elsewhere,
        production: true,
      });
      expect(warnings).toEqual([expect.stringContaining(remedy)]);
    },
  );

  test('takes a replica in place of AOF', async () => {
    const { server, backend } = await open({ config: ['appendonly no'] });
    await open({ config: [`replicaof 127.0.0.1 ${server.port}`] });
    await expect(eventually(() => backend.start(PRODUCTION))).resolves.toBeUndefined();
  });

  test.each([{ enableOfflineQueue: false }, { lazyConnect: true }])(
    'needs no CONFIG, and waits for a client with %j',
    async (options) => {
      const { backend } = await open(
        { config: ['rename-command CONFIG ""'] },
        'ioredis 6',
        options,
      );
      await expect(backend.start(PRODUCTION)).resolves.toBeUndefined();
    },
  );

  test('refuses production when the server cannot be asked', async () => {
    const url = `redis://127.0.0.1:${await freePort()}`;
    const unreachable = await DRIVERS['ioredis 6'].single(url, { maxRetriesPerRequest: null });
    const start = (client) =>
      new RedisBackend({ client }).start({ ...PRODUCTION, storeTimeoutMs: 100 });
    await Promise.all([
      expect(start(unreachable)).rejects.toThrow('INFO failed (Redis did not answer in 5000 ms.)'),
      expect(start(createClient({ url }))).rejects.toThrow('Connect the client'),
    ]);
  });
});
