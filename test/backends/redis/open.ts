import { afterEach } from '@jest/globals';
import { RedisBackend } from 'nestjs-idempotency-keys/redis';
import { closeClients, DRIVERS } from '../../support/redis-clients.js';
import { startRedis, type RedisSetup } from '../../support/redis-server.js';
import { newClaim } from './claims.js';

export const RESULT = Buffer.from('201 paid');
export const stops: (() => Promise<unknown>)[] = [];

afterEach(async () => {
  await closeClients();
  await Promise.all(stops.splice(0).map((stop) => stop()));
});

/** A backend on a server of its own, which ends with the test. */
export async function open(setup?: RedisSetup, driver = 'ioredis 6', options?: object) {
  const server = await startRedis(setup);
  stops.push(() => server.stop());
  const client = await DRIVERS[driver].single(server.url, options);
  const backend = new RedisBackend({ client });
  const keyOf = async ({ id }): Promise<string> => (await server.command('KEYS', `*${id}`))[0];
  const stat = async (pattern: string) =>
    Number(
      new RegExp(`${pattern}(\\d+)`).exec(await server.command('INFO', 'everything'))?.[1] ?? 0,
    );
  async function finished(result = RESULT) {
    const claim = newClaim();
    await backend.claim(claim);
    await backend.finish(claim.id, claim.owner, result);
    return claim;
  }
  return { server, client, backend, keyOf, stat, finished };
}
