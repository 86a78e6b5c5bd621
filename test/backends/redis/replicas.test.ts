import { expect, test } from '@jest/globals';
import { RedisBackend, type RedisBackendOptions } from 'nestjs-idempotency-keys/redis';
import { eventually } from '../../support/eventually.js';
import { DRIVERS } from '../../support/redis-clients.js';
import { startRedis, untilMatch, untilReplicated } from '../../support/redis-server.js';
import { startProxy } from '../../support/tcp-proxy.js';
import { MANUAL_ACL, newClaim, PRODUCTION } from './claims.js';
import { open, RESULT, stops } from './open.js';
import { addReplica, onEachServer, stopLater, TOPOLOGIES } from './topologies.js';

const UNCONFIRMED = 'The replicas of Redis did not confirm a write';
const inLastBucket = (given?) => newClaim({ id: `_${newClaim().id.slice(1)}`, ...given });

async function started(options: RedisBackendOptions, context?: object) {
  const backend = new RedisBackend(options);
  stops.push(() => backend.stop());
  await backend.start({ ...PRODUCTION, ...context });
  return backend;
}

/** For calls that are meant to time out. */
const impatient = (options: RedisBackendOptions) => started(options, { storeTimeoutMs: 400 });

const untilWaiting = (master) =>
  untilMatch(() => master.command('CLIENT', 'LIST'), /flags=b .*cmd=wait/);

onEachServer('RedisBackend with replicas', (program) => {
  test.each(TOPOLOGIES)(
    'grants only what outlives a failover to a replica that lags, with %s and every driver',
    async (_, start) => {
      const { master, replica, connect, promote } = await start(program);
      const clients = await connect({ keyPrefix: 'app:' });
      const apps = await Promise.all(
        clients.map(async (client) => {
          const backend = await started({ client });
          const [running, stepping, lapsed] = [0, 1, 2].map(() => inLastBucket());
          for (const claim of [running, stepping, lapsed]) await backend.claim(claim);
          await backend.renew(lapsed.id, lapsed.owner, 0);
          return { hurried: await impatient({ client }), running, stepping, lapsed };
        }),
      );

      replica.pause();
      await Promise.all(
        apps.map(async ({ hurried, running, stepping, lapsed }) => {
          const writes = await Promise.allSettled([
            hurried.claim(inLastBucket()),
            hurried.append(stepping.id, stepping.owner, 'next', 60_000, 'a step'),
            hurried.takeOver(lapsed.id, lapsed.owner, 'heir', 60_000),
          ]);
          expect(writes).toMatchObject(
            Array(3).fill({ reason: { message: expect.stringContaining(UNCONFIRMED) } }),
          );
          expect(await hurried.renew(running.id, running.owner, 60_000)).toBe(true);
        }),
      );
      await master.kill();
      replica.resume();
      await promote();

      const later = await connect({ keyPrefix: 'app:' });
      for (const [at, client] of later.entries()) {
        const backend = await started({ client });
        const { id, owner } = apps[at]!.running;
        expect(await backend.claim(newClaim({ id }))).toMatchObject({ owner });
        expect(await backend.claim(inLastBucket())).toBeUndefined();
      }
    },
    120_000,
  );

  test('refuses the claims that a replica never got, also when it leaves to be promoted', async () => {
    const { server, client } = await open({ program });
    const link = await startProxy(server.port);
    stops.push(() => link.close());
    const config = [`replicaof 127.0.0.1 ${link.port}`];
    const replica = stopLater(await startRedis({ program, config }));
    await untilReplicated(server);
    const backend = await started({ client });

    link.hang();
    const claims = Array.from({ length: 100 }, () => newClaim());
    const answers = Promise.allSettled(claims.map((claim) => backend.claim(claim)));
    await untilWaiting(server);
    await replica.command('REPLICAOF', 'NO', 'ONE');
    link.cut();

    expect(await replica.command('KEYS', '*unfinished')).toEqual([]);
    expect(await answers).toMatchObject(
      Array(100).fill({ reason: { message: expect.stringContaining('one of them has left') } }),
    );
  });

  test.each(['ioredis 6', 'node-redis 6'])(
    'notices a replica that comes and goes, and leaves the client of %s free meanwhile',
    async (driver) => {
      const { server, client, finished } = await open({ program }, driver);
      const backend = await started({ client });
      const [done, running] = [await finished(), newClaim()];
      await backend.claim(running);
      expect(await server.command('INFO', 'commandstats')).not.toContain('cmdstat_wait');

      const replica = await addReplica(server, program);
      replica.pause();
      let granted = false;
      const waiting = backend.claim(newClaim()).then(() => (granted = true));
      await untilWaiting(server);
      // A WAIT that the driver sent again on a new connection would be confirmed at once.
      const [, waiter] = /id=(\d+) .*cmd=wait/.exec(await server.command('CLIENT', 'LIST'))!;
      await server.command('CLIENT', 'KILL', 'ID', waiter!);
      await untilWaiting(server);
      const clientId = await (client.clientId?.() ?? client.client('ID'));
      expect(String(clientId)).not.toBe(waiter);
      expect(await backend.claim(newClaim({ id: done.id }))).toMatchObject({ result: RESULT });
      expect(await backend.finish(running.id, running.owner, RESULT)).toBe(true);
      expect(granted).toBe(false);
      replica.resume();
      await waiting;

      await replica.kill();
      await untilMatch(() => server.command('INFO', 'replication'), /connected_slaves:0/);
      expect(await backend.claim(newClaim())).toBeUndefined();
    },
  );

  test('takes no confirmation from the replicas of another master', async () => {
    const [{ server, client }, other] = await Promise.all([open({ program }), open({ program })]);
    await Promise.all([server, other.server].map((master) => addReplica(master, program)));
    const backend = await started({ client });
    // As after a failover that the open connection has not noticed: new ones reach another server.
    client.options.port = other.server.port;
    await expect(backend.claim(newClaim())).rejects.toThrow('the master has changed');
  });

  test('waits for each of several replicas, or for as many as it is told', async () => {
    const { server, client } = await open({ program });
    const [, lagging] = await Promise.all([0, 1].map(() => addReplica(server, program, 2)));
    const claimWith = async (waitForReplicas, start = started) =>
      (await start({ client, waitForReplicas })).claim(newClaim());
    expect(await claimWith(5)).toBeUndefined();
    lagging!.pause();
    await expect(claimWith(undefined, impatient)).rejects.toThrow(UNCONFIRMED);
    expect([await claimWith(1), await claimWith(0)]).toEqual([undefined, undefined]);
  });

  test('confirms a step on a full server, and leaves no key or connection behind', async () => {
    const { server, client } = await open({ program });
    await addReplica(server, program);
    const backend = await started({ client });
    const { id, owner } = newClaim();
    await backend.claim(newClaim({ id, owner }));
    await server.command('CONFIG', 'SET', 'maxmemory', 1);
    expect(await backend.append(id, owner, 'next', 60_000, 'a step')).toBe(true);
    expect(await server.command('KEYS', '*wait')).toEqual([]);
    await backend.stop();
    await eventually(async () => {
      expect(await server.command('CLIENT', 'LIST')).not.toContain('cmd=wait');
    });
  });

  test('is as safe for a user who may not use WAIT, and says what to add', async () => {
    const { server } = await open({ program });
    const replica = await addReplica(server, program);
    await server.command('ACL', ...MANUAL_ACL, '-wait');
    const client = await DRIVERS['ioredis 6'].single(server.url.replace('//', '//app:PASSWORD@'));
    const warnings: string[] = [];
    const backend = await started({ client }, { warn: (text) => warnings.push(text) });

    const { id } = newClaim();
    await backend.claim(newClaim({ id }));
    expect(await replica.command('KEYS', `*${id}`)).toHaveLength(1);
    expect(warnings).toEqual([expect.stringContaining('Add +wait')]);
    replica.pause();
    const hurried = await started({ client }, { storeTimeoutMs: 400, warn: () => undefined });
    await expect(hurried.claim(newClaim())).rejects.toThrow(UNCONFIRMED);
  });
});
