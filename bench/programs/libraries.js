import { createRequire } from 'node:module';
import { setup } from './serve.js';

/** Loads from the folder that holds the Nest version under test. */
export const load = createRequire(
  new URL(setup.nest === 11 ? '../nest-11/' : '..', import.meta.url),
);

load('reflect-metadata');

export const OURS = setup.build ?? 'nestjs-idempotency-keys';

export function openPool() {
  return new (load('pg').Pool)({ connectionString: setup.url, max: 10 });
}

export function openRedis() {
  return new (load('ioredis').Redis)(setup.url);
}

export function openMysql() {
  return load('mysql2/promise').createPool(setup.url);
}

export function openMongo() {
  return new (load('mongodb').MongoClient)(setup.url).db();
}

export function openSqlite() {
  // From the project's own packages, where it has been compiled already.
  const Database = createRequire(new URL('../..', import.meta.url))('better-sqlite3');
  return new Database(setup.url.slice('sqlite:'.length));
}

export function openBackend(options) {
  switch (setup.backend) {
    case 'memory':
      // The peer's store has no bound either.
      return new (load(OURS).MemoryBackend)({ maxBytes: 2 ** 32 });
    case 'redis':
      return new (load(`${OURS}/redis`).RedisBackend)({ client: openRedis() });
    case 'postgres':
      return new (load(`${OURS}/postgres`).PostgresBackend)({ pool: openPool(), ...options });
    case 'mysql':
    case 'mariadb':
      return new (load(`${OURS}/mysql`).MysqlBackend)({ pool: openMysql(), ...options });
    case 'mongodb':
      return new (load(`${OURS}/mongodb`).MongoBackend)({ db: openMongo(), ...options });
    case 'sqlite':
      return new (load(`${OURS}/sqlite`).SqliteBackend)({ database: openSqlite(), ...options });
  }
}

export function decorate({ prototype }, name, ...decorators) {
  const descriptor = Object.getOwnPropertyDescriptor(prototype, name);
  Object.defineProperty(prototype, name, Reflect.decorate(decorators, prototype, name, descriptor));
}

export function moduleOf(metadata) {
  class Root {}
  load('@nestjs/common').Module(metadata)(Root);
  return Root;
}

export async function openService(backend = openBackend(), options = {}, providers = []) {
  const { IdempotencyModule, IdempotencyService } = load(OURS);
  const root = moduleOf({
    imports: [IdempotencyModule.forRoot({ backend, ...options })],
    providers,
  });
  const { NestFactory } = load('@nestjs/core');
  const app = await NestFactory.createApplicationContext(root, { logger: ['error'] });
  return app.get(IdempotencyService);
}
