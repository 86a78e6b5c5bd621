import type * as Driver from 'mongodb';
import { Commands } from '../../backends/mongodb/commands.js';
import { MongoBackend } from '../../backends/mongodb/mongo-backend.js';
import { A_COLLECTION, DEFAULT_COLLECTION } from '../../backends/mongodb/schema.js';
import { missingSchema, prepareSchema } from '../../backends/mongodb/schema.js';
import type { Arguments } from '../arguments.js';
import { badUsage, Failure } from '../failure.js';
import { loadDriver } from './driver.js';
import type { Store } from './store.js';
import type { StoreUrl } from './url.js';

class MongoStore implements Store {
  readonly backend: MongoBackend;
  readonly location: string;
  private readonly commands: Commands;

  constructor(
    private readonly client: Driver.MongoClient,
    private readonly collection: string,
    timeoutMs: number,
  ) {
    const db = client.db();
    this.backend = new MongoBackend({ db, collection });
    this.backend.useTimeout(timeoutMs);
    this.commands = new Commands(
      () => db,
      () => timeoutMs,
    );
    this.location = `collection ${db.databaseName}.${collection}`;
  }

  async check(): Promise<void> {
    if (await this.isSetUp()) return;
    throw new Failure(
      'failed',
      `The ${this.location} is missing, or is not set up for records. Check the database in the URL, and --collection. If the app has never run on it, the subcommand migrate makes the collection.`,
    );
  }

  async checkEmptiness(): Promise<string | undefined> {
    const query = { projection: { _id: 1 }, limit: 1 };
    if ((await this.commands.find(this.collection, query)).length > 0) return undefined;
    return `The ${this.location} has no record, not even a finished one. If the app has had calls, check the URL and --collection.`;
  }

  async planMigration(): ReturnType<NonNullable<Store['planMigration']>> {
    const effect = (await this.isSetUp())
      ? 'The collections and indexes are those of this release already. Every record stays.'
      : 'The collections and indexes that are missing will be created. Every record stays.';
    const run = async (): Promise<undefined> => {
      await prepareSchema(this.commands, this.collection, true);
    };
    return { effect, run };
  }

  close(): void {
    void this.backend.stop();
    this.client.close().catch(() => undefined);
  }

  private async isSetUp(): Promise<boolean> {
    return (await missingSchema(this.commands, this.collection)).length === 0;
  }
}

export function connectMongo(url: StoreUrl, args: Arguments, timeoutMs: number): Store {
  const collection = args.text('collection') ?? DEFAULT_COLLECTION;
  if (!A_COLLECTION.accepts(collection)) badUsage(`--collection must be ${A_COLLECTION.expected}.`);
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
