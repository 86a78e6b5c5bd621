// Compiled inside each new app, which has none of the drivers' types.
export { RedisBackend } from 'nestjs-idempotency-keys/redis';
export { PostgresBackend } from 'nestjs-idempotency-keys/postgres';
export { IdempotencyConsoleModule } from 'nestjs-idempotency-keys/console';
export { fakeAttempt } from 'nestjs-idempotency-keys/testing';
export { MysqlBackend } from 'nestjs-idempotency-keys/mysql';
export { SqliteBackend } from 'nestjs-idempotency-keys/sqlite';
export { MongoBackend } from 'nestjs-idempotency-keys/mongodb';
export { Intent } from 'nestjs-idempotency-keys/client';
