import { afterAll, afterEach, beforeAll } from '@jest/globals';
import { randomBytes } from 'node:crypto';
import { createPool, type PoolOptions } from 'mysql2/promise';
import { MysqlBackend } from 'nestjs-idempotency-keys/mysql';
import { describeWith } from '../../support/describe-with.js';
import { FLAVOURS, startMysql } from '../../support/mysql-server.js';
import type { Flavour, MysqlServer } from '../../support/mysql-server.js';

export const CONTEXT = {
  production: true,
  storeTimeoutMs: 30_000,
  warn: console.warn,
  reportDataLoss: console.error,
};

export const newToken = (bytes = 32) => randomBytes(bytes).toString('base64url');

export function newClaim(fields = {}) {
  const times = { leaseMs: 60_000, ttlMs: 600_000, keepMs: 600_000 };
  const names = { id: newToken(), fingerprint: newToken(), owner: newToken(12), label: 'label' };
  return { version: 2, ...names, ...times, ...fields };
}

export interface Site {
  readonly flavour: Flavour;
  server: MysqlServer;
  /** A pool that is ended after the test. */
  pool(options?: PoolOptions): ReturnType<typeof createPool>;
  /** A started backend that is stopped after the test. */
  backend(options?: object, context?: object): Promise<MysqlBackend>;
}

/** Declares the tests once for MySQL and once for MariaDB, each on one server. */
export function onEachServer(title: string, declare: (site: Site) => void) {
  for (const flavour of ['mysql', 'mariadb'] as const) {
    const { name, program, install } = FLAVOURS[flavour];
    describeWith(program, install)(`${title}, on ${name}`, () => {
      const cleanUps: (() => Promise<unknown>)[] = [];
      const site: Site = {
        flavour,
        server: undefined!,
        pool(options) {
          const pool = createPool({ uri: site.server.url, ...options });
          cleanUps.push(() => pool.end().catch(() => undefined));
          return pool;
        },
        async backend(options: any = {}, context = {}) {
          const backend = new MysqlBackend({ ...options, pool: options.pool ?? site.pool() });
          cleanUps.push(() => backend.stop());
          await backend.start({ ...CONTEXT, ...context });
          return backend;
        },
      };
      beforeAll(async () => void (site.server = await startMysql(flavour)), 180_000);
      afterEach(async () => {
        for (const cleanUp of cleanUps.splice(0).toReversed()) await cleanUp();
      });
      afterAll(() => site.server.stop());
      declare(site);
    });
  }
}
