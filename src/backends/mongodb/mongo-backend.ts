import type { Db } from 'mongodb';
import type { Transactions } from '../../core/backend.js';
import { ANYTHING, checkOptions, hasMethods, type OptionCheck } from '../../core/option-checks.js';
import { DATABASE_CHECKS, DatabaseBackend } from '../shared/database-backend.js';
import type { DatabaseOptions } from '../shared/database-backend.js';
import { isUrgent, sizeOf, type Operation } from '../shared/operations.js';
import { MongoCarrier } from './carrier.js';
import type { Request } from './change.js';
import { Commands } from './commands.js';
import { listLapsed } from './listing.js';
import { mongooseOf, type MongooseInstance } from './mongoose.js';
import { Records } from './records.js';
import { A_COLLECTION, DEFAULT_COLLECTION, prepareSchema } from './schema.js';
import { SpareClient } from './spare-client.js';
import { sweep } from './sweep.js';
import { MongoTransactions } from './transactions.js';

/** A `Db` of any copy of the driver. Two copies' own types do not fit each other. */
export interface MongoDatabase {
  readonly databaseName: string;
  command(command: never): Promise<unknown>;
}

export interface MongoBackendOptions extends DatabaseOptions {
  /** The app's own database: `client.db()`, or Mongoose's `connection.db`. The backend never closes it. */
  db: MongoDatabase | undefined;
  /** Default: `idempotency_keys`. A second one has `.parts` after this name. */
  collection?: string | undefined;
  /** Only for an instance from `new Mongoose()`, so that its `transactionAsyncLocalStorage` is found. */
  mongoose?: MongooseInstance | undefined;
}

const CHECKS: Record<keyof MongoBackendOptions, OptionCheck> = {
  db: ANYTHING,
  collection: A_COLLECTION,
  mongoose: {
    expected: 'an instance of Mongoose',
    accepts: (value) => hasMethods(value, 'createConnection'),
    secret: true,
  },
  ...DATABASE_CHECKS,
};

/** MongoDB 5.0, the first that has all of the commands used. */
const MIN_WIRE_VERSION = 13;

function isDb(value: unknown): value is Db {
  return hasMethods(value, 'command') && hasMethods((value as Db).client, 'startSession');
}

/** Keeps records in MongoDB, through the app's own client. */
export class MongoBackend extends DatabaseBackend {
  readonly transactions: Transactions;
  private readonly sessions: MongoTransactions;
  private readonly db: Db;
  private readonly records: Records;
  private readonly ordinary: MongoCarrier;
  /** Work that has begun has a queue of its own, so that it never waits behind new claims. */
  private readonly urgent: MongoCarrier;
  private limitMs = 5000;

  constructor(private readonly options: MongoBackendOptions) {
    super(options);
    // Checked first, because checkOptions would print the password of a URL.
    const db = options?.db;
    if (!isDb(db)) {
      throw new TypeError(
        "MongoBackend needs a database: new MongoBackend({ db }). Give it client.db() of the package 'mongodb', or connection.db once Mongoose has connected, and not a client, a connection or a URL.",
      );
    }
    checkOptions('MongoBackend', options, CHECKS);
    const spare = SpareClient.of(db.client);
    const anyDb = (): Db => (spare.isExhausted() ? spare.pick().db(db.databaseName) : db);
    const recordsIn = (pick: () => Db): Records =>
      new Records(new Commands(pick, () => this.limitMs), options.collection ?? DEFAULT_COLLECTION);
    this.db = db;
    this.records = recordsIn(() => db);
    this.ordinary = new MongoCarrier(this.records, () => spare.isExhausted());
    this.urgent = new MongoCarrier(recordsIn(anyDb), () => false);
    this.sessions = new MongoTransactions(db.client, this.records, (save) => this.enqueue(save));
    this.transactions = this.sessions;
  }

  useTimeout(storeTimeoutMs: number): void {
    for (const { queue } of [this.ordinary, this.urgent]) queue.useTimeout(storeTimeoutMs);
    this.limitMs = this.urgent.queue.patienceMs;
  }

  protected async prepare(migrate: boolean): Promise<void> {
    const { commands, collection } = this.records;
    const server = await commands.run({ hello: 1 });
    if (server.maxWireVersion < MIN_WIRE_VERSION) {
      throw new Error('MongoBackend needs MongoDB 5.0 or later. Upgrade the server.');
    }
    this.sessions.noteServer(!server.setName && server.msg !== 'isdbgrid');
    this.sessions.mongoose = this.options.mongoose ?? (await mongooseOf(this.db.client));
    await prepareSchema(commands, collection, migrate);
  }

  protected perform(operation: Operation): Promise<unknown> {
    const { records } = this;
    if (operation.action === 'list') return listLapsed(records, operation.after, operation.limit);
    if (operation.action === 'sweep') return sweep(records, operation.limit);
    return this.enqueue(operation);
  }

  private enqueue(request: Request): Promise<unknown> {
    const urgent = isUrgent(request);
    const bytes = request.action === 'claim' ? Buffer.byteLength(request.label) : sizeOf(request);
    return (urgent ? this.urgent : this.ordinary).queue.askFor(request, urgent, bytes);
  }
}
