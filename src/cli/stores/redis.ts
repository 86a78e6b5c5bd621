import { fieldOf } from '../../backends/redis/info.js';
import { RedisBackend } from '../../backends/redis/redis-backend.js';
import { within } from '../../core/clock.js';
import type { Arguments } from '../arguments.js';
import { badUsage, Failure } from '../failure.js';
import { newClient, type Client } from './redis-clients.js';
import { checkPrefix } from './redis-prefix.js';
import type { Store } from './store.js';
import type { StoreUrl } from './url.js';

/** Fails at the first error. A driver would go on trying, or fall back to database 0. */
async function connected(client: Client, timeoutMs: number): Promise<Client> {
  const ready = new Promise((resolve, reject) => {
    client.native.on('error', reject);
    client.connect().then(resolve, reject);
  });
  try {
    await within(timeoutMs, 'Redis', ready);
    return client;
  } catch (error) {
    client.close();
    throw error;
  }
}

/** A URL does not tell a Cluster from a single server, so the server is asked. */
async function clientFor(url: StoreUrl, timeoutMs: number): Promise<Client> {
  const single = await connected(newClient(url, false), timeoutMs);
  const [send] = await single.masters();
  const info = String(await within(timeoutMs, 'Redis', send!('INFO', 'server')));
  // Valkey has the second name.
  const mode = fieldOf(info, 'redis_mode') ?? fieldOf(info, 'server_mode');
  if (mode !== 'cluster' && mode !== 'sentinel') return single;
  single.close();
  if (mode === 'cluster') return connected(newClient(url, true), timeoutMs);
  throw new Failure(
    'failed',
    `${url.shown} is a Sentinel. Give the URL of its master, whose address SENTINEL MASTERS tells.`,
  );
}

export async function connectRedis(
  url: StoreUrl,
  args: Arguments,
  timeoutMs: number,
): Promise<Store> {
  const keyPrefix = args.text('prefix') ?? 'idempotency:';
  if (keyPrefix.includes('{}')) badUsage("--prefix cannot hold {}. Give the app's keyPrefix.");
  const client = await clientFor(url, timeoutMs);
  const backend = new RedisBackend({ client: client.native, keyPrefix });
  return {
    backend,
    location: `prefix '${keyPrefix}'`,
    checkEmptiness: () => checkPrefix(client, keyPrefix, timeoutMs),
    close() {
      void backend.stop();
      client.close();
    },
  };
}
