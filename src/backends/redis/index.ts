export type { RedisClient } from './connection.js';
export { RedisBackend, type RedisBackendOptions } from './redis-backend.js';
