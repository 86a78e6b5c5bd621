import { afterAll, afterEach, beforeAll, expect } from '@jest/globals';
import { randomBytes } from 'node:crypto';
import { createPool, type Pool, type PoolOptions } from 'mysql2/promise';
import { MysqlBackend } from 'nestjs-idempotency-keys/mysql';
import { describeWith } from '../../support/describe-with.js';
import { FLAVOURS, startMysql } from '../../support/mysql-server.js';
import type { Flavour, MysqlServer } from '../../support/mysql-server.js';
import { startProxy, type TcpProxy } from '../../support/tcp-proxy.js';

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

export const RESULT = Buffer.from('201 paid');

export async function claimed(backend: MysqlBackend, fields = {}) {
  const claim = newClaim(fields);
  expect(await backend.claim(claim)).toBeUndefined();
  return claim;
}

export async function finished(backend: MysqlBackend, result = RESULT, fields = {}) {
  const claim = await claimed(backend, fields);
  expect(await backend.finish(claim.id, claim.owner, result)).toBe(true);
  return claim;
}

export interface Site {
  readonly flavour: Flavour;
  server: MysqlServer;
  /** A pool that is ended after the test. */
  pool(options?: PoolOptions): Pool;
  /** Sets a variable of the server until the test ends. */
  setGlobal(name: string, value: string | number): Promise<void>;
  /** A proxy in front of the server, and a pool that goes through it. */
  proxied(options?: PoolOptions): Promise<{ proxy: TcpProxy; pool: Pool }>;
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
        async setGlobal(variable, value) {
          cleanUps.push(() => site.server.query(`SET GLOBAL ${variable} = DEFAULT`));
          await site.server.query(`SET GLOBAL ${variable} = ${value}`);
        },
        async proxied(options) {
          const proxy = await startProxy(site.server.port);
          cleanUps.push(() => proxy.close());
          const uri = site.server.url.replace(`:${site.server.port}`, `:${proxy.port}`);
          return { proxy, pool: site.pool({ uri, ...options }) };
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
