import type { Document } from 'mongodb';
import type { OptionCheck } from '../../core/option-checks.js';
import { checkSchemaVersion } from '../shared/start-up-checks.js';
import type { Commands } from './commands.js';
import { partsCollectionOf } from './records.js';

export const DEFAULT_COLLECTION = 'idempotency_keys';

export const A_COLLECTION: OptionCheck = {
  expected:
    "a name of up to 100 characters, without $ or NUL, that does not begin with '.' or 'system.'",
  accepts: (value) => typeof value === 'string' && /^(?!\.|system\.)[^$\0]{1,100}$/u.test(value),
};

/** It is kept in the names of the indexes, where it outlives a test that deletes every document. */
const SCHEMA_VERSION = 1;
const VERSIONED_NAME = /^idempotency_v(\d+)_/;
/** An index is built on every member, from all the records that there are. */
const BUILD_LIMIT_MS = 10 * 60_000;

interface Index extends Document {
  readonly name: string;
  readonly unique?: boolean;
}

interface Layout {
  readonly name: string;
  /** A field that each of its documents has. */
  readonly mark: string;
  readonly indexes: Index[];
}

interface CollectionInfo {
  readonly type: string;
  readonly options: { readonly capped?: boolean; readonly collation?: object };
}

function layoutsOf(collection: string): Layout[] {
  const named = (name: string): string => `idempotency_v${SCHEMA_VERSION}_${name}`;
  const expiry = { name: named('expiry'), key: { finished: 1, expiresAt: 1, _id: 1 } };
  const pending = { name: named('pending'), key: { 'pending.receipt': 1 }, sparse: true };
  const check = { name: named('check'), key: { checkAt: 1 } };
  return [
    { name: collection, mark: 'leaseEndsAt', indexes: [expiry, pending] },
    { name: partsCollectionOf(collection), mark: 'checkAt', indexes: [check] },
  ];
}

async function listed<Item>(commands: Commands, command: Document): Promise<Item[]> {
  return ((await commands.run(command)).cursor as { firstBatch: Item[] }).firstBatch;
}

/** The names of a collection's indexes. Throws if it is unfit for records. */
async function inspect(commands: Commands, { name, mark }: Layout): Promise<string[]> {
  const [info] = await listed<CollectionInfo>(commands, { listCollections: 1, filter: { name } });
  if (!info) return [];
  const unfit = (fault: string): Error =>
    new Error(
      `The collection ${name} ${fault}. Give MongoBackend another collection, which it then creates.`,
    );
  if (info.type !== 'collection') throw unfit(`is a ${info.type}`);
  if (info.options.capped) throw unfit('is capped, and so would drop records');
  if (info.options.collation) throw unfit('has a collation, under which two keys may count as one');

  const indexes = await listed<Index>(commands, { listIndexes: name });
  const names = indexes.map((index) => index.name);
  const version = Math.max(...names.map((each) => Number(VERSIONED_NAME.exec(each)?.[1] ?? 0)));
  checkSchemaVersion(`The collection ${name}`, version, SCHEMA_VERSION);
  const unique = indexes.find((index) => index.unique);
  if (unique) throw unfit(`has the unique index ${unique.name}, which would refuse records`);
  if (version === 0) {
    const [sample] = await commands.find<Document>(name, { projection: { [mark]: 1 }, limit: 1 });
    if (sample && !(mark in sample)) throw unfit("has documents that are not MongoBackend's");
  }
  return names;
}

/** The commands that would create what is missing. Any number of replicas may run them at once. */
export async function missingSchema(commands: Commands, collection: string): Promise<Document[]> {
  const missing: Document[] = [];
  for (const layout of layoutsOf(collection)) {
    const present = await inspect(commands, layout);
    const indexes = layout.indexes.filter((index) => !present.includes(index.name));
    if (indexes.length > 0) missing.push({ createIndexes: layout.name, indexes });
  }
  return missing;
}

export async function prepareSchema(
  commands: Commands,
  collection: string,
  migrate: boolean,
): Promise<void> {
  for (const command of await missingSchema(commands, collection)) {
    if (!migrate) {
      throw new Error(
        `The collection ${command.createIndexes} or one of its indexes is missing, and migrate is false. Run: npx idempotency-keys migrate --url URL --collection ${collection}`,
      );
    }
    await commands.withLimit(BUILD_LIMIT_MS).write(command);
  }
}
