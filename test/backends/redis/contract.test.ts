import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { RedisBackend } from 'nestjs-idempotency-keys/redis';
import { createClientPool } from 'redis';
import { describeWith } from '../../support/describe-with.js';
import { eventually } from '../../support/eventually.js';
import { closeClients, DRIVERS } from '../../support/redis-clients.js';
import {
  HAS_REDIS,
  INSTALL_REDIS,
  INSTALL_VALKEY,
  REDIS_SERVER,
  sharedRedis,
  startCluster,
  startRedis,
  startSentinel,
  VALKEY_SERVER,
  type RedisServer,
} from '../../support/redis-server.js';
import { breaches, makeBusy, MANUAL_ACL, newClaim, PRODUCTION } from './claims.js';

const EACH_DRIVER = Object.entries(DRIVERS);

function during<Server extends { stop(): Promise<unknown> }>(start: () => Promise<Server>) {
  const server = {} as Server;
  beforeAll(async () => void Object.assign(server, await start()));
  afterAll(async () => {
    await closeClients();
    await server.stop();
  });
  return server;
}

describeWith(HAS_REDIS, INSTALL_REDIS)('RedisBackend on a single server', () => {
  const server = during(sharedRedis);

  test.each(EACH_DRIVER)('keeps the contract with %s', async (_, driver) => {
    expect(await breaches(await driver.single(server.url))).toEqual([]);
  });

  test.each([
    ['ioredis 6', { keyPrefix: 'app:', enableAutoPipelining: true, replyMapping: 'resp3' }],
    ['ioredis 5', { keyPrefix: 'app:', enableAutoPipelining: true, stringNumbers: true }],
    ['node-redis 6', { keyPrefix: 'app:', RESP: 2 }],
    ['node-redis 5', { RESP: 3, clientSideCache: { maxEntries: 10 } }],
  ])('keeps the contract with %s set to %j', async (name, options) => {
    expect(await breaches(await DRIVERS[name].single(server.url, options))).toEqual([]);
  });

  test('keeps the contract with a node-redis pool', async () => {
    const pool = createClientPool({ url: server.url }, { maximum: 4 });
    await pool.connect();
    expect(await breaches(pool).finally(() => pool.close())).toEqual([]);
  });
});

describeWith(REDIS_SERVER, INSTALL_REDIS)('RedisBackend as a restricted user', () => {
  const server = during(startRedis);

  test('keeps the contract with the rights that the manual lists', async () => {
    await server.command('ACL', ...MANUAL_ACL);
    const client = await DRIVERS['ioredis 6'].single(server.url.replace('//', '//app:PASSWORD@'), {
      keyPrefix: 'idempotency:',
    });
    await expect(client.dbsize()).rejects.toThrow('NOPERM');
    await new RedisBackend({ client }).start(PRODUCTION);
    expect(await breaches(client)).toEqual([]);
  });
});

describeWith(VALKEY_SERVER, INSTALL_VALKEY)('RedisBackend on Valkey', () => {
  const server = during(() => startRedis({ program: VALKEY_SERVER }));

  test.each(['ioredis 6', 'node-redis 6'])('keeps the contract with %s', async (name) => {
    const client = await DRIVERS[name].single(server.url);
    await new RedisBackend({ client }).start(PRODUCTION);
    expect(await breaches(client)).toEqual([]);
  });
});

describeWith(REDIS_SERVER, INSTALL_REDIS)('RedisBackend on a Cluster of three masters', () => {
  const cluster = during(startCluster);

  test.each(EACH_DRIVER)('keeps the contract with %s', async (_, driver) => {
    const client = await driver.cluster(cluster.nodes[0]!.port, { keyPrefix: 'app:' });
    await new RedisBackend({ client }).start(PRODUCTION);
    expect(await breaches(client)).toEqual([]);
  });

  test.each(['ioredis 5', 'ioredis 6'])('keeps it with the auto-pipelining of %s', async (name) => {
    const options = { enableAutoPipelining: true };
    const client = await DRIVERS[name].cluster(cluster.nodes[0]!.port, options);
    await new RedisBackend({ client }).start(PRODUCTION);
    for (const node of cluster.nodes) await node.command('SCRIPT', 'FLUSH');
    expect(await breaches(client)).toEqual([]);
  });

  test('spreads records evenly over the masters', async () => {
    const client = await DRIVERS['ioredis 6'].cluster(cluster.nodes[0]!.port);
    const backend = new RedisBackend({ client, keyPrefix: 'spread:' });
    await Promise.all(Array.from({ length: 3000 }, () => backend.claim(newClaim())));
    for (const node of cluster.nodes) {
      expect((await node.command('KEYS', 'spread:*')).length).toBeGreaterThan(850);
    }
  });

  test.each([
    ['A', {}],
    ['B', { enableAutoPipelining: true }],
  ])(
    'never takes a record for absent while the slot of bucket %s moves, with %j',
    async (bucket, options) => {
      const [from, to] = cluster.nodes as [RedisServer, RedisServer];
      const client = await DRIVERS['ioredis 6'].cluster(from.port, {
        ...options,
        retryDelayOnTryAgain: 1,
      });
      const backend = new RedisBackend({ client, keyPrefix: 'moving:' });
      const claims = [0, 1].map(() => newClaim({ id: `${bucket}${newClaim().id.slice(1)}` }));
      for (const claim of claims) await backend.claim(claim);
      await makeBusy(backend);
      const [key] = await from.command('KEYS', `moving:*${claims[0]!.id}`);
      const slot = await from.command('CLUSTER', 'KEYSLOT', key);
      const [fromId, toId] = await Promise.all([from, to].map((n) => n.command('CLUSTER', 'MYID')));
      const move = (keys: string[]) =>
        from.command('MIGRATE', '127.0.0.1', to.port, '', 0, 20_000, 'KEYS', ...keys);
      const ownersSeen = () =>
        Promise.all(
          claims.map(({ id }) =>
            backend.claim(newClaim({ id })).then(
              (record) => record?.owner,
              () => 'refused',
            ),
          ),
        );

      await to.command('CLUSTER', 'SETSLOT', slot, 'IMPORTING', fromId);
      await from.command('CLUSTER', 'SETSLOT', slot, 'MIGRATING', toId);
      await move([key]);
      expect(await ownersSeen()).toEqual(['refused', 'refused']);

      await move(await from.command('CLUSTER', 'GETKEYSINSLOT', slot, 100_000));
      for (const node of [to, from]) await node.command('CLUSTER', 'SETSLOT', slot, 'NODE', toId);
      expect(await ownersSeen()).toEqual(claims.map(({ owner }) => owner));
    },
  );

  test.each(EACH_DRIVER)('names the one master that may evict, with %s', async (_, driver) => {
    const last = cluster.nodes[2]!;
    const backend = new RedisBackend({ client: await driver.cluster(cluster.nodes[0]!.port) });
    await last.command('CONFIG', 'SET', 'maxmemory-policy', 'volatile-lru');
    const started = backend
      .start(PRODUCTION)
      .finally(() => last.command('CONFIG', 'SET', 'maxmemory-policy', 'noeviction'));
    await expect(started).rejects.toThrow(`127.0.0.1:${last.port} may evict`);
  });
});

describeWith(REDIS_SERVER, INSTALL_REDIS)('RedisBackend on a one-shard Cluster', () => {
  const server = during(() => startCluster(1));

  test.each(['ioredis 6', 'node-redis 6'])('keeps the contract with a plain %s', async (name) => {
    expect(await breaches(await DRIVERS[name].single(server.nodes[0]!.url))).toEqual([]);
  });
});

describeWith(REDIS_SERVER, INSTALL_REDIS)('RedisBackend under Sentinel', () => {
  const group = during(startSentinel);

  test('keeps records and the contract when the master is killed, with every driver', async () => {
    const result = Buffer.from('201 paid');
    const apps = await Promise.all(
      EACH_DRIVER.map(async ([, driver]) => {
        const client = await driver.sentinel(group.sentinel.port, group.name);
        const backend = new RedisBackend({ client });
        await backend.start(PRODUCTION);
        const [done, running] = [newClaim(), newClaim()];
        await Promise.all([backend.claim(done), backend.claim(running)]);
        await backend.finish(done.id, done.owner, result);
        return { client, backend, done, running };
      }),
    );
    for (const { client } of apps) expect(await breaches(client)).toEqual([]);
    const keyCount = (server) => server.command('KEYS', 'idempotency:*').then((all) => all.length);
    await eventually(async () => {
      expect(await keyCount(group.replica)).toBe(await keyCount(group.master));
    });

    await group.master.kill();

    for (const { client, backend, done, running } of apps) {
      const saved = await eventually(
        () => backend.finish(running.id, running.owner, result),
        40_000,
      );
      expect(saved).toBe(true);
      for (const { id, owner } of [done, running]) {
        expect(await backend.claim(newClaim({ id }))).toMatchObject({ owner, result });
      }
      expect(await breaches(client)).toEqual([]);
    }
    expect(await group.replica.command('INFO', 'replication')).toContain('role:master');
  }, 120_000);
});
