export type { SqliteDatabase } from './driver.js';
export { migrationSql } from './schema.js';
export { SqliteBackend, type SqliteBackendOptions } from './sqlite-backend.js';
