import type { AsyncLocalStorage } from 'node:async_hooks';
import type { ClientSession, MongoClient } from 'mongodb';
import { isMissingPackage } from '../../core/optional-package.js';

/** The part of a Mongoose instance that is read here. */
export interface MongooseInstance {
  readonly connections: readonly { getClient(): unknown }[];
}

interface WithStorage {
  /** Set with the option of that name. Mongoose's own `connection.transaction()` enters it too. */
  readonly transactionAsyncLocalStorage?: AsyncLocalStorage<{ session: ClientSession }>;
}

/** The instance that the package exports, if the client is one of its connections. */
export async function mongooseOf(client: MongoClient): Promise<MongooseInstance | undefined> {
  // An app that has not loaded Mongoose should not have it loaded.
  if (client.options.driverInfo?.name === undefined) return undefined;
  try {
    const { default: mongoose } = await import('mongoose');
    const isItsClient = mongoose.connections.some(
      (each) => each.getClient() === (client as unknown),
    );
    return isItsClient ? mongoose : undefined;
  } catch (error) {
    if (isMissingPackage(error, 'mongoose')) return undefined;
    throw error;
  }
}

/** Runs `work` so that the instance's models use the session unasked, if the app has turned that on. */
export function joining<T>(
  mongoose: MongooseInstance | undefined,
  session: ClientSession,
  work: () => T,
): T {
  const storage = (mongoose as WithStorage | undefined)?.transactionAsyncLocalStorage;
  return storage ? storage.run({ session }, work) : work();
}
