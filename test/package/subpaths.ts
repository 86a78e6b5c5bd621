// Compiled inside each new app, which has none of the drivers' types.
export { RedisBackend } from 'nestjs-idempotency-keys/redis';
export { PostgresBackend } from 'nestjs-idempotency-keys/postgres';
export { IdempotencyConsoleModule } from 'nestjs-idempotency-keys/console';
export { fakeAttempt } from 'nestjs-idempotency-keys/testing';
