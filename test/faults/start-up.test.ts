import { expect, jest, test } from '@jest/globals';
import { MemoryBackend } from 'nestjs-idempotency-keys';
import { startApp } from '../support/app.js';
import { startPostgres } from '../support/postgres-server.js';
import { startRedis } from '../support/redis-server.js';
import { SERVERS } from './servers.js';
import { openStore, type Store } from './stores.js';

async function startOn(store: Omit<Store, 'space'>) {
  const { backend, close } = await openStore({ ...store, space: 'records' });
  try {
    await (await startApp({ options: { backend } })).app.close();
  } finally {
    await backend.stop?.();
    await close();
  }
}

test('a backend that changes bytes fails the start-up', async () => {
  const backend = Object.assign(new MemoryBackend(), { inProcess: false });
  const finish = backend.finish.bind(backend);
  backend.finish = (id, owner, result) => finish(id, owner, Buffer.from(result.toString()));
  await expect(startApp({ options: { backend } })).rejects.toThrow('could not read back');
});

test('one failed write does not fail the start-up', async () => {
  const backend = Object.assign(new MemoryBackend(), { inProcess: false });
  jest.spyOn(backend, 'finish').mockRejectedValueOnce(new Error('Connection reset'));
  await expect(startApp({ options: { backend } })).resolves.toBeDefined();
});

SERVERS.ioredis.describeOwn('start-up on Redis', () => {
  test('leaves no record behind, and fails on a replica', async () => {
    const master = await startRedis();
    await startOn({ driver: 'ioredis', url: master.url });
    expect(await master.command('KEYS', `records:{??}${'?'.repeat(43)}`)).toEqual([]);

    const replica = await startRedis({ config: [`replicaof 127.0.0.1 ${master.port}`] });
    const started = startOn({ driver: 'ioredis', url: replica.url });
    await expect(
      started.finally(() => Promise.all([replica.stop(), master.stop()])),
    ).rejects.toThrow(/replica/);
  });
});

SERVERS.pg.describeOwn('start-up on PostgreSQL', () => {
  test('leaves no record behind, and fails on a read-only server', async () => {
    const server = await startPostgres();
    try {
      await startOn({ driver: 'pg', url: server.url });
      expect(await server.query('SELECT id FROM records.idempotency_keys')).toEqual([]);

      await server.query('ALTER DATABASE postgres SET default_transaction_read_only = on');
      await expect(startOn({ driver: 'pg', url: server.url })).rejects.toThrow(/read-only/);
    } finally {
      await server.stop();
    }
  });
});
