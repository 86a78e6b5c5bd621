import type * as Driver from 'mongodb';
import { Commands } from '../../backends/mongodb/commands.js';
import { MongoBackend } from '../../backends/mongodb/mongo-backend.js';
import { partsCollectionOf } from '../../backends/mongodb/records.js';
import { A_COLLECTION, DEFAULT_COLLECTION } from '../../backends/mongodb/schema.js';
import { missingSchema, prepareSchema } from '../../backends/mongodb/schema.js';
import type { Arguments } from '../arguments.js';
import { DatabaseStore, nameFrom, type SchemaState } from './database-store.js';
import { loadDriver } from './driver.js';
import type { Store } from './store.js';
import type { StoreUrl } from './url.js';

class MongoStore extends DatabaseStore {
  readonly backend: MongoBackend;
  private readonly commands: Commands;

  constructor(
    private readonly client: Driver.MongoClient,
    private readonly collection: string,
    timeoutMs: number,
  ) {
    const db = client.db();
    super('collection', `${db.databaseName}.${collection}`);
    this.backend = new MongoBackend({ db, collection });
    this.backend.useTimeout(timeoutMs);
    this.commands = new Commands(
      () => db,
      () => timeoutMs,
    );
  }

  close(): void {
    void this.backend.stop();
    this.client.close().catch(() => undefined);
  }

  protected async schemaState(): Promise<SchemaState> {
    if ((await missingSchema(this.commands, this.collection)).length === 0) return 'ready';
    return (await this.collectionsOfRecords()).includes(this.collection) ? 'incomplete' : 'missing';
  }

  protected async hasAnyRecord(): Promise<boolean> {
    const query = { projection: { _id: 1 }, limit: 1 };
    return (await this.commands.find(this.collection, query)).length > 0;
  }

  protected async otherLocations(): Promise<string[]> {
    const others = (await this.collectionsOfRecords()).filter((it) => it !== this.collection);
    return others.map((collection) => `--collection '${collection}'`);
  }

  protected migrate(): Promise<void> {
    return prepareSchema(this.commands, this.collection, true);
  }

  /** Each is known by the collection for large values that stands beside it. */
  private async collectionsOfRecords(): Promise<string[]> {
    const listing = { listCollections: 1, nameOnly: true, authorizedCollections: true };
    const { firstBatch } = (await this.commands.run(listing)).cursor as {
      firstBatch: { name: string }[];
    };
    const names = new Set(firstBatch.map(({ name }) => name));
    return [...names].filter((name) => names.has(partsCollectionOf(name))).sort();
  }
}

export function connectMongo(url: StoreUrl, args: Arguments, timeoutMs: number): Store {
  const collection = nameFrom(args, 'collection', A_COLLECTION) ?? DEFAULT_COLLECTION;
  const { name, driver } = loadDriver('mongodb', 'mongoose');
  // With pnpm, an app on Mongoose cannot load the driver by its own name.
  const { MongoClient } = (
    name === 'mongoose' ? (driver as { mongo: unknown }).mongo : driver
  ) as typeof Driver;
  const client = new MongoClient(url.text, {
    serverSelectionTimeoutMS: timeoutMs,
    connectTimeoutMS: timeoutMs,
  });
  return new MongoStore(client, collection, timeoutMs);
}
