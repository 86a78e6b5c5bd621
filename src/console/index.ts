export { IdempotencyConsoleModule, type IdempotencyConsoleOptions } from './console.module.js';
