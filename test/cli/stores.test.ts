import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer, type AddressInfo } from 'node:net';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, expect, test } from '@jest/globals';
import { Cluster } from 'ioredis';
import { MongoClient } from 'mongodb';
import { migrationSql } from 'nestjs-idempotency-keys/postgres';
import { RedisBackend } from 'nestjs-idempotency-keys/redis';
import { openStore, type Store } from '../faults/stores.js';
import { crash } from '../operator/support.js';
import { describeWith } from '../support/describe-with.js';
import { INSTALL_MONGODB, MONGOD, startMongod } from '../support/mongodb-server.js';
import { FLAVOURS, startMysql } from '../support/mysql-server.js';
import {
  INSTALL_POSTGRES,
  POSTGRES,
  queryOnce,
  startPostgres,
  type PostgresServer,
} from '../support/postgres-server.js';
import { findProgram, freePort } from '../support/programs.js';
import { INSTALL_REDIS, REDIS_SERVER, startCluster, startRedis } from '../support/redis-server.js';
import { shellIn } from './shell.js';

const REDIS_PROJECTS = ['ioredis', 'ioredis 5', 'node-redis', 'node-redis 5'] as const;
const DRIVERS = ['ioredis', 'node-redis', 'pg'] as const;
const PASSWORD = 'hunter2';

const stops: (() => unknown)[] = [];
afterEach(async () => {
  for (const stop of stops.splice(0).reverse()) await stop();
});

async function started<Server extends { stop(): unknown }>(starting: Promise<Server>) {
  const server = await starting;
  stops.push(() => server.stop());
  return server;
}

async function leaveRecord(store: Store) {
  const { backend, close } = await openStore(store);
  return crash(backend).finally(close);
}

function expectFailure(result: { stderr: string }, code: number, message: RegExp) {
  expect(result).toMatchObject({ code, stdout: '', stderr: expect.stringMatching(message) });
  expect(result.stderr).not.toContain(PASSWORD);
}

test.each(DRIVERS)('a server that is down or silent gives an error, with %s', async (driver) => {
  const silent = createServer((socket) => socket.on('error', () => undefined).resume());
  await once(silent.listen(0, '127.0.0.1'), 'listening');
  stops.push(() => silent.close());
  const scheme = driver === 'pg' ? 'postgres' : 'redis';
  const list = (port: number, timeout: string) =>
    shellIn(driver).run(
      `list --url ${scheme}://app:${PASSWORD}@127.0.0.1:${port} --timeout ${timeout}`,
    );
  expectFailure(await list(await freePort(), '1h'), 1, /ECONNREFUSED.*the store is up/);
  expectFailure(await list((silent.address() as AddressInfo).port, '300ms'), 1, /raise --timeout/);
});

test('a missing driver is named, with the way to get it', async () => {
  const shell = shellIn('bare');
  expectFailure(
    await shell.run('list --url redis://127.0.0.1:1'),
    1,
    /ioredis or redis .*npm install/,
  );
  expectFailure(await shell.run('list --url postgres://127.0.0.1:1'), 1, /npm install pg/);
  expect((await shell.run('migrate --url postgres:// --schema own --sql')).stdout).toBe(
    migrationSql({ schema: 'own' }),
  );
});

describeWith(REDIS_SERVER, INSTALL_REDIS)('on Redis', () => {
  test.each(REDIS_PROJECTS)('%s tells a wrong password, database and prefix', async (project) => {
    const server = await started(startRedis());
    const { id } = await leaveRecord({ driver: 'ioredis', url: `${server.url}/2`, space: 'shop' });
    await server.command('ACL', 'SETUSER', 'app', 'on', `>${PASSWORD}/@`, '~*', '+@all');
    const run = (args: string, password = `${PASSWORD}%2F%40`, db = 2) =>
      shellIn(project).run(`${args} --url redis://app:${password}@127.0.0.1:${server.port}/${db}`);

    expectFailure(await run('list', PASSWORD), 1, /WRONGPASS.*Check the user and the password/);
    expectFailure(await run('list', undefined, 99), 1, /DB index.*Check the database/);
    for (const args of ['list', 'stats', `show ${id}`]) {
      expectFailure(await run(args), 1, /no record under .* try --prefix 'shop:'/);
    }
    expect(await run('list --prefix shop:', undefined, 3)).toMatchObject({
      code: 0,
      stderr: expect.stringMatching(/^Warning: .* the database's number/),
    });
    expect((await run('list --prefix shop: --json')).objects).toMatchObject([{ id }]);
    expect((await run(`resolve ${id} --prefix shop: --value 1 --yes`)).code).toBe(0);
    expect(await run('list --prefix shop:')).toMatchObject({
      code: 0,
      stderr: `No unknown records in redis://127.0.0.1:${server.port}/2 (prefix 'shop:').\n`,
    });
  });

  test('looking needs no right to write, and a refused change says so', async () => {
    const server = await started(startRedis());
    const { id } = await leaveRecord({ driver: 'ioredis', url: server.url, space: 'idempotency' });
    await server.command('ACL', 'SETUSER', 'eye', 'on', '>pw', '~*', '+@all', '-@write', '-scan');
    const shell = shellIn('ioredis', { IDEMPOTENCY_URL: server.url.replace('//', '//eye:pw@') });
    for (const args of ['list', 'stats', `show ${id}`, 'migrate']) {
      expect((await shell.run(args)).code).toBe(0);
    }
    expect((await shell.run('list --prefix other:')).stderr).toContain('may not SCAN');
    expectFailure(await shell.run(`free ${id} --yes`), 1, /Changed 0 of 1 [^]*Use the app's user/);
  });

  test('any node of a Cluster leads to the records of all', async () => {
    const { nodes } = await started(startCluster());
    const client = new Cluster([{ host: '127.0.0.1', port: nodes[0]!.port }]);
    stops.push(() => client.disconnect());
    const backend = new RedisBackend({ client });
    for (const project of REDIS_PROJECTS) {
      const shell = shellIn(project, { IDEMPOTENCY_URL: nodes[1]!.url });
      for (let key = 0; key < 30; key++) await crash(backend, { scope: project, key: `${key}` });
      expect((await shell.run('list --json')).objects).toHaveLength(30);
      expectFailure(await shell.run('list --prefix other:'), 1, /try --prefix 'idempotency:'/);
      expect((await shell.run('free --all --yes')).stdout).toBe('Changed 30 records.\n');
    }
  });

  test('a Sentinel is not taken for an empty store', async () => {
    const { url } = await started(startRedis({ sentinel: true }));
    expectFailure(await shellIn('ioredis').run(`list --url ${url}`), 1, /is a Sentinel/);
  });
});

describeWith(REDIS_SERVER && findProgram('openssl'), `${INSTALL_REDIS} openssl`)('over TLS', () => {
  test('rediss: works with a certificate that is trusted, and only then', async () => {
    const { cwd } = shellIn('bare');
    const [key, cert] = [join(cwd, 'key.pem'), join(cwd, 'cert.pem')];
    const request =
      'req -x509 -nodes -newkey rsa:2048 -subj /CN=localhost -addext subjectAltName=DNS:localhost';
    execFileSync('openssl', [...request.split(' '), '-keyout', key, '-out', cert], {
      stdio: 'ignore',
    });
    const port = await freePort();
    const config = [
      `tls-port ${port}`,
      `tls-key-file ${key}`,
      `tls-cert-file ${cert}`,
      'tls-auth-clients no',
    ];
    const { url } = await started(startRedis({ config }));
    const { id } = await leaveRecord({ driver: 'ioredis', url, space: 'idempotency' });
    for (const project of REDIS_PROJECTS) {
      const list = (NODE_EXTRA_CA_CERTS?: string) =>
        shellIn(project, { NODE_EXTRA_CA_CERTS }).run(
          `list --url rediss://localhost:${port} --json`,
        );
      expectFailure(await list(), 1, /certificate.*NODE_EXTRA_CA_CERTS/);
      expect((await list(cert)).objects).toMatchObject([{ id }]);
    }
  });
});

describeWith(POSTGRES, INSTALL_POSTGRES)('on PostgreSQL', () => {
  let server: PostgresServer;
  beforeAll(async () => void (server = await startPostgres()));
  afterAll(() => server.stop());
  const run = (args: string, url = server.url) => shellIn('pg').run(`${args} --url '${url}'`);
  const countObjects = () =>
    server.query(
      'SELECT (SELECT count(*) FROM pg_class) + (SELECT count(*) FROM pg_proc) AS count',
    );

  test('only migrate makes tables, and a wrong schema or table names the right one', async () => {
    const before = await countObjects();
    for (const args of ['list', 'stats', 'show k1', 'free --all --yes', 'console']) {
      expectFailure(
        await run(`${args} --schema shop`),
        1,
        /no table shop.idempotency_keys.*migrate/,
      );
    }
    expectFailure(await run('migrate --schema shop'), 5, /will be created/);
    expect(await countObjects()).toEqual(before);

    expect((await run('migrate --schema shop --yes --json')).objects).toEqual([{ migrated: true }]);
    expect(await run('list --schema shop')).toMatchObject({
      code: 0,
      stderr: expect.stringContaining('has no record, not even a finished one'),
    });
    for (const args of ['list', 'list --schema shop --table keys']) {
      expectFailure(await run(args), 1, /try --schema 'shop' --table 'idempotency_keys'/);
    }
  });

  test("an earlier release's schema is left as it is until migrate", async () => {
    await server.query('CREATE DATABASE old');
    const url = server.url.replace(/postgres$/, 'old');
    await queryOnce(url, readFileSync('test/backends/postgres/revision-1.sql', 'utf8'));
    expectFailure(await run('list --schema released', url), 1, /earlier release.*migrate/);
    expect((await run('migrate --schema released --yes', url)).code).toBe(0);
    expect((await run('list --schema released', url)).code).toBe(0);
  });

  test('a role that may only read can look', async () => {
    await server.query(`${migrationSql({ schema: 'seen' })}
      CREATE ROLE eye LOGIN; ALTER ROLE eye SET default_transaction_read_only = on;
      GRANT USAGE ON SCHEMA seen TO eye; GRANT SELECT ON ALL TABLES IN SCHEMA seen TO eye`);
    const { id } = await leaveRecord({ driver: 'pg', url: server.url, space: 'seen' });
    const url = server.url.replace('postgres@', 'eye@');
    for (const args of ['list', `show ${id}`]) {
      expect((await run(`${args} --schema seen --json`, url)).objects).toMatchObject([{ id }]);
    }
    expectFailure(await run(`free ${id} --schema seen --yes`, url), 1, /read-only/);
  });

  test('a store that stops answering during a change is reported, with what is in doubt', async () => {
    await server.query(migrationSql({ schema: 'slow' }));
    const { id } = await leaveRecord({ driver: 'pg', url: server.url, space: 'slow' });
    await server.query(`CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
      AS 'BEGIN PERFORM pg_sleep(600); RETURN NULL; END';
      CREATE TRIGGER stall AFTER DELETE ON slow.idempotency_keys EXECUTE FUNCTION stall()`);
    const result = await run(`free ${id} --schema slow --timeout 2s --yes`);
    expectFailure(result, 1, /1 record may have changed too[^]*did not answer in 2000 ms/);
  });

  test("a password stays out of the server's own errors", async () => {
    const at = `127.0.0.1:${server.port}`;
    expectFailure(
      await run('list', `postgres://${PASSWORD}:${PASSWORD}@${at}/postgres`),
      1,
      /role "\*\*\*"/,
    );
    expectFailure(
      await run('list', `postgres://postgres@${at}/shop?password=${PASSWORD}`),
      1,
      /Check the database/,
    );
  });
});

describeWith(FLAVOURS.mysql.program, FLAVOURS.mysql.install)('on MySQL', () => {
  test('a wrong login, database or table is named with its remedy', async () => {
    const server = await started(startMysql('mysql'));
    await server.query(`CREATE USER app IDENTIFIED BY '${PASSWORD}/@'`);
    await server.query('GRANT ALL ON app.* TO app');
    await server.query('CREATE TABLE orders (id int)');
    const run = (args: string, path: string, login = `app:${PASSWORD}%2F%40`) =>
      shellIn('mysql').run(`${args} --url 'mysql://${login}@127.0.0.1:${server.port}/${path}'`);

    expectFailure(await run('list', 'app'), 1, /add \?ssl=true .*allowPublicKeyRetrieval/);
    const app = 'app?connection_limit=1&allowPublicKeyRetrieval=true';
    expect((await run('migrate --table keys --yes', app)).stdout).toBe('Migrated.\n');
    expectFailure(await run('list', app), 1, /^idempotency-keys: .* try --table 'keys'/);
    expectFailure(await run('list --table orders', app), 1, /was not made by .* --table/);
    expectFailure(await run('list', app, `app:${PASSWORD}`), 1, /Check the user and the password/);
    expectFailure(await run('list', 'shop?sslmode=required'), 1, /Check the database .* rights/);
    expectFailure(await run('list', 'shop', 'root'), 1, /Unknown database.*Check the database/);
  }, 120_000);
});

describeWith(MONGOD, INSTALL_MONGODB)('on MongoDB', () => {
  test('a wrong login, database or collection is named with its remedy', async () => {
    const server = await started(startMongod({ config: ['--auth'] }));
    await server.command({ createUser: 'root', pwd: PASSWORD, roles: ['root'] });
    const root = `root:${PASSWORD}@`;
    const urlOf = (path: string, login = root) =>
      `mongodb://${login}127.0.0.1:${server.port}/${path}`;
    const client = new MongoClient(urlOf('admin'));
    stops.push(() => client.close());
    await client.db('app').command({ createUser: 'eye', pwd: PASSWORD, roles: ['read'] });
    const run = (args: string, ...to: [string, string?]) =>
      shellIn('mongodb').run(`${args} --url '${urlOf(...to)}'`);
    const eye = `eye:${PASSWORD}@`;

    expectFailure(await run('list', 'app'), 1, /Authentication failed.*authSource=admin/);
    expectFailure(await run('list', 'app', ''), 1, /Check the user and the password/);
    expectFailure(await run('list', 'app?unheard=1'), 1, /Check the URL's form and its query/);
    expectFailure(await run('migrate --yes', 'app', eye), 1, /not authorized on app\. .* rights/);
    expect((await run('migrate --collection keys --yes', 'app?authSource=admin')).code).toBe(0);
    expectFailure(await run('list', 'app', eye), 1, /try --collection 'keys'/);
    await client.db('app').collection('keys').dropIndexes();
    expectFailure(await run('list --collection keys', 'app', eye), 1, /migrate first/);
  }, 120_000);
});

test('a SQLite file that cannot be opened is named with its remedy', async () => {
  const result = await shellIn('sqlite').run('migrate --url sqlite:missing/app.db --yes');
  expectFailure(result, 1, /missing.app\.db: .*a folder that exists/);
});
