import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { RedisBackend } from 'nestjs-idempotency-keys/redis';
import { run } from '../../package/run.js';
import { describeWith } from '../../support/describe-with.js';
import {
  INSTALL_REDIS,
  REDIS_SERVER,
  startCluster,
  startRedis,
} from '../../support/redis-server.js';
import { breaches, PRODUCTION } from './claims.js';

describeWith(REDIS_SERVER, INSTALL_REDIS)('RedisBackend with the oldest drivers it allows', () => {
  const host = '127.0.0.1';
  let folder, load, single, cluster;

  beforeAll(async () => {
    const { peerDependencies } = JSON.parse(readFileSync('package.json', 'utf8'));
    const oldest = (name: string) => `${name}@${/[\d.]+/.exec(peerDependencies[name])![0]}`;
    folder = mkdtempSync(join(tmpdir(), 'idempotency-oldest-drivers-'));
    writeFileSync(join(folder, 'package.json'), '{}');
    await run(folder, 'npm', 'install', '--ignore-scripts', oldest('ioredis'), oldest('redis'));
    load = createRequire(join(folder, 'package.json'));
    [single, cluster] = await Promise.all([startRedis(), startCluster()]);
  });
  afterAll(async () => {
    await Promise.all([single?.stop(), cluster?.stop()]);
    rmSync(folder, { recursive: true, force: true });
  });

  async function breachesWithoutScripts(client) {
    try {
      await new RedisBackend({ client }).start(PRODUCTION);
      for (const node of [single, ...cluster.nodes]) await node.command('SCRIPT', 'FLUSH');
      return await breaches(client);
    } finally {
      await (client.destroy ? client.destroy() : client.disconnect());
    }
  }

  test.each([{}, { enableAutoPipelining: true }, { enableAutoPipelining: true, keyPrefix: 'a:' }])(
    'keeps the contract on a server and on a Cluster with ioredis set to %j',
    async (options) => {
      const Redis = load('ioredis');
      const nodes = [{ host, port: cluster.nodes[0].port }];
      expect(await breachesWithoutScripts(new Redis(single.url, options))).toEqual([]);
      expect(await breachesWithoutScripts(new Redis.Cluster(nodes, options))).toEqual([]);
    },
  );

  test('keeps the contract on a server and on a Cluster with node-redis', async () => {
    const { createClient, createCluster } = load('redis');
    const rootNodes = [{ socket: { host, port: cluster.nodes[0].port } }];
    for (const client of [createClient({ url: single.url }), createCluster({ rootNodes })]) {
      await client.connect();
      expect(await breachesWithoutScripts(client)).toEqual([]);
    }
  });
});
