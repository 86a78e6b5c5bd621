import { expect, test } from '@jest/globals';
import { RedisBackend } from 'nestjs-idempotency-keys/redis';
import { eventually } from '../../support/eventually.js';
import { DRIVERS } from '../../support/redis-clients.js';
import { startCluster, startRedis, type RedisServer } from '../../support/redis-server.js';
import { startProxy } from '../../support/tcp-proxy.js';
import { newClaim, PRODUCTION } from './claims.js';
import { open, stops } from './open.js';
import { onEachServer, stopLater, TOPOLOGIES } from './topologies.js';

const LOST = expect.stringContaining('has lost records');
const BOTH_DRIVERS = [DRIVERS['ioredis 6'], DRIVERS['node-redis 6']];

/** An app with one record, that looks at its server ten times a second. */
async function watching(client, claim = newClaim()) {
  const reports: string[] = [];
  let looks = 0;
  const backend = new RedisBackend({ client, acceptDataLoss: true, waitForReplicas: 0 });
  // A look that finds nothing gives no other signal.
  const { connection } = backend as any;
  const { run } = connection;
  connection.run = async (...args) => {
    const answer = await run(...args);
    if (args[2].at(-1).endsWith('marker')) looks++;
    return answer;
  };
  stops.push(() => backend.stop());
  const reportDataLoss = (reason: string) => void reports.push(reason);
  await backend.start({ ...PRODUCTION, storeTimeoutMs: 100, reportDataLoss });
  await backend.claim(claim);
  /** What it has reported once it has had this many more answers. */
  async function reportsAfter(more = 4) {
    const enough = looks + more;
    await eventually(() => expect(looks).toBeGreaterThanOrEqual(enough), 40_000);
    return reports;
  }
  await reportsAfter();
  return { backend, reports, reportsAfter };
}

type App = Awaited<ReturnType<typeof watching>>;

const appsOn = ({ url }: RedisServer) =>
  Promise.all(BOTH_DRIVERS.map(async (driver) => watching(await driver.single(url))));

async function expectReports(apps: App[], expected: unknown[], looks?: number) {
  await Promise.all(
    apps.map(async ({ reports, reportsAfter }) => {
      await eventually(() => expect(reports.length).toBeGreaterThanOrEqual(expected.length));
      expect(await reportsAfter(looks)).toEqual(expected);
    }),
  );
}

async function restart(server: RedisServer) {
  await server.kill();
  await server.start();
}

onEachServer('The watch of RedisBackend for lost data', (program) => {
  const serverWith = async (...config: string[]) =>
    stopLater(await startRedis({ program, config }));

  test('tells every app once of each flush, and not of a restart with AOF or a full server', async () => {
    const server = await serverWith('appendfsync always');
    const apps = await appsOn(server);
    await restart(server);
    await server.command('CONFIG', 'SET', 'maxmemory', 1);
    await expectReports(apps, []);
    await server.command('FLUSHALL');
    await expectReports(apps, [LOST]);
    await server.command('FLUSHDB');
    await expectReports(apps, [LOST, LOST]);
  });

  test('tells of a restart without AOF, also from a snapshot', async () => {
    const server = await serverWith('appendonly no');
    const apps = await appsOn(server);
    await restart(server);
    await expectReports(apps, [LOST]);
    await server.command('SAVE');
    await expectReports(apps, [LOST]);
    await restart(server);
    await expectReports(apps, [LOST, LOST]);
  });

  test('tells once of a policy that evicts, and again when it comes back', async () => {
    const server = await serverWith();
    const apps = await appsOn(server);
    const found = expect.stringMatching(/may now evict keys.* is volatile-lru/);
    for (const expected of [[found], [found, found]]) {
      await server.command('CONFIG', 'SET', 'maxmemory-policy', 'volatile-lru');
      await expectReports(apps, expected);
      await server.command('CONFIG', 'SET', 'maxmemory-policy', 'noeviction');
      await expectReports(apps, expected);
    }
  });

  test('tells of evictions under a policy that the app accepted at start-up', async () => {
    const server = await serverWith('maxmemory-policy allkeys-lru');
    const apps = await appsOn(server);
    await expectReports(apps, []);
    await server.command('CONFIG', 'SET', 'maxmemory', 1);
    await server.command('CONFIG', 'SET', 'maxmemory', 0);
    await expectReports(apps, [expect.stringContaining('has evicted keys')]);
  });

  test('covers each master of a Cluster', async () => {
    const { nodes } = stopLater(await startCluster(2, { program }));
    const apps = await Promise.all(
      BOTH_DRIVERS.map(async (driver) => watching(await driver.cluster(nodes[0]!.port))),
    );
    const expected: unknown[] = [];
    for (const node of nodes) {
      await node.command('FLUSHALL');
      expected.push(expect.stringMatching(`port ${node.port} .* has lost records`));
      // Enough for a look at all 64 buckets.
      await expectReports(apps, expected, 90);
    }
  });

  test.each(TOPOLOGIES)(
    'says nothing of a clean failover, and watches the new master, with %s',
    async (name, start) => {
      const { master, connect, promote } = await start(program);
      const apps = await Promise.all((await connect()).map((client) => watching(client)));
      await master.kill();
      const promoted = await promote();
      // node-redis 5 finds a Cluster's new master only when the old one redirects it.
      if (name === 'a Cluster') await master.start();
      await expectReports(apps, []);
      await promoted.command('FLUSHALL');
      await expectReports(apps, [LOST]);
    },
    120_000,
  );

  test('tells of a failover to an empty server', async () => {
    const [master, empty] = await Promise.all([serverWith(), serverWith()]);
    const apps = await appsOn(master);
    await master.kill();
    await empty.command('CONFIG', 'SET', 'port', master.port);
    await expectReports(apps, [LOST]);
  });

  test('leaves no key when the records have expired, and takes that for no loss', async () => {
    const { server, client } = await open({ program });
    const app = await watching(client, newClaim({ leaseMs: 300, ttlMs: 300, keepMs: 300 }));
    await eventually(async () => expect(await server.command('DBSIZE')).toBe(0));
    await expectReports([app], []);
  });

  test('asks a server that hangs only once', async () => {
    const server = await serverWith();
    const proxy = await startProxy(server.port);
    stops.push(() => proxy.close());
    await watching(await DRIVERS['ioredis 6'].single(`redis://127.0.0.1:${proxy.port}`));
    const [direct] = await appsOn(server);
    proxy.hang();
    const before = proxy.requests;
    await direct!.reportsAfter(6);
    expect(proxy.requests - before).toBeLessThanOrEqual(1);
  });
});
