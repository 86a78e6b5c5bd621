// Claims through each kind of client, closes the clients and never stops the backends.
import { createClientPool } from 'redis';
import { RedisBackend } from '../../../src/backends/redis/index.js';
import { sleep } from '../../../src/core/clock.js';
import { newHash, newOwner } from '../../../src/testing/contract/probe.js';
import { closeClients, DRIVERS } from '../../support/redis-clients.js';

const { url, sentinelPort, name, clusterPort } = JSON.parse(process.argv[2]!);
const pool = createClientPool({ url });
await pool.connect();
const clients = await Promise.all(
  Object.values(DRIVERS).flatMap((driver) => [
    driver.single(url),
    driver.sentinel(sentinelPort, name),
    driver.cluster(clusterPort),
  ]),
);

const context = { production: true, warn: console.error, reportDataLoss: console.error };
const times = { leaseMs: 60_000, ttlMs: 60_000, keepMs: 60_000 };
for (const client of [pool, ...clients]) {
  const backend = new RedisBackend({ client });
  await backend.start({ ...context, storeTimeoutMs: 3000 });
  const id = `_${newHash().slice(1)}`;
  await backend.claim({ id, version: 2, fingerprint: id, owner: newOwner(), label: '', ...times });
}
await Promise.all([pool.close(), closeClients()]);
// Each backend looks for lost data once more, which must not open a closed client again.
await sleep(3100);
console.log('closed');
