import type { ClientSession } from 'mongodb';

export { MongoBackend, type MongoBackendOptions } from './mongo-backend.js';

declare module '../../nest/attempt.js' {
  interface TransactionTypes {
    mongodb: { tx: ClientSession; isolation: 'snapshot' };
  }
}
