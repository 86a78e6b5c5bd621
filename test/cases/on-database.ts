import { afterAll, afterEach, beforeAll } from '@jest/globals';
import type { IdempotencyBackend } from 'nestjs-idempotency-keys';
import { SERVERS } from '../faults/servers.js';
import { newSpace, openClient, type Client, type Driver } from '../faults/stores.js';
import { everyCase } from './every-case.js';

/** Runs every case on a database of its own, each in a new table. */
export function everyCaseOn(driver: Driver) {
  const { name, own, describeOwn } = SERVERS[driver];
  describeOwn(`every case on ${name}`, () => {
    const backends: IdempotencyBackend[] = [];
    let server;
    let client: Client;
    beforeAll(async () => {
      server = await own();
      client = await openClient({ driver, url: server.url });
    });
    afterEach(() => Promise.all(backends.splice(0).map(async (backend) => backend.stop?.())));
    afterAll(async () => {
      await client.close();
      await server.stop();
    });

    everyCase(() => backends[backends.push(client.backendFor(newSpace())) - 1]!);
  });
}
