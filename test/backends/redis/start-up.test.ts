import { describe, expect, test } from '@jest/globals';
import { RedisBackend } from 'nestjs-idempotency-keys/redis';
import { createClient } from 'redis';
import { describeWith } from '../../support/describe-with.js';
import { eventually } from '../../support/eventually.js';
import { freePort } from '../../support/programs.js';
import { DRIVERS } from '../../support/redis-clients.js';
import { INSTALL_REDIS, REDIS_SERVER } from '../../support/redis-server.js';
import { MANUAL_ACL, PRODUCTION } from './claims.js';
import { open } from './open.js';
import { addReplica, onEachServer } from './topologies.js';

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
    ['a flag for a count', { client, waitForReplicas: true }, "waitForReplicas must be 'all', or"],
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

onEachServer('RedisBackend at start-up', (program) => {
  const start = (client, acceptDataLoss = true) =>
    new RedisBackend({ client, acceptDataLoss }).start(PRODUCTION);

  test.each(['ioredis 6', 'node-redis 6'])(
    'refuses a replica, even one that takes writes, with %s',
    async (driver) => {
      const { server } = await open({ program });
      const replica = await addReplica(server, program);
      const client = await DRIVERS[driver].single(replica.url);
      await expect(start(client)).rejects.toThrow(/is a replica.*address of the master/);
      await replica.command('CONFIG', 'SET', 'replica-read-only', 'no');
      await expect(start(client)).rejects.toThrow('is a replica');
    },
  );

  test.each(['ioredis 6', 'node-redis 6'])(
    'names each right that its user lacks, and leaves no key, with %s',
    async (driver) => {
      const { server } = await open({ program });
      const allow = (...changes: string[]) => server.command('ACL', ...MANUAL_ACL, ...changes);
      await allow();
      const client = await DRIVERS[driver].single(server.url.replace('//', '//app:PASSWORD@'));
      // The backend works without the first two, and the check of the settings needs the third.
      const needed = MANUAL_ACL.filter((rule) => /^\+(?!wait|ping|info)/.test(rule));
      expect(needed).toContain('+rename');
      for (const rule of needed) {
        await allow(rule.replace('+', '-'));
        await expect(start(client)).rejects.toThrow(`Allow its user ${rule},`);
      }
      await allow('resetkeys', '~other:*');
      await expect(start(client)).rejects.toThrow('keys that begin with the keyPrefix');
      await allow('-wait');
      await start(client, false);
      expect(await server.command('KEYS', '*')).toEqual([]);
    },
  );

  test('refuses a server on which a command that only large results need is renamed', async () => {
    const { client } = await open({ program, config: ['rename-command RENAME ""'] });
    await expect(start(client)).rejects.toThrow('+rename');
  });
});
