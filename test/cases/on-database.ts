import { afterAll, afterEach, beforeAll } from '@jest/globals';
import type { IdempotencyBackend } from 'nestjs-idempotency-keys';
import { SERVERS } from '../faults/servers.js';
import { newSpace, openClient, type Client, type Driver } from '../faults/stores.js';
import type { Platform } from '../support/app.js';
import { everyCase } from './every-case.js';

/** Runs every case, each in a new table. No backend knows the platform, so one is enough. */
export function everyCaseOn(driver: Driver, platform: Platform) {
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

    everyCase(() => backends[backends.push(client.backendFor(newSpace())) - 1]!, [platform]);
  });
}
