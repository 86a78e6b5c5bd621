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
}

interface CollectionInfo {
  readonly type: string;
  readonly options: { readonly capped?: boolean; readonly collation?: object };
}

function indexesOf(collection: string): [collection: string, Index[]][] {
  const named = (name: string): string => `idempotency_v${SCHEMA_VERSION}_${name}`;
  const expiry = { name: named('expiry'), key: { finished: 1, expiresAt: 1, _id: 1 } };
  const pending = { name: named('pending'), key: { 'pending.receipt': 1 }, sparse: true };
  return [
    [collection, [expiry, pending]],
    [partsCollectionOf(collection), [{ name: named('check'), key: { checkAt: 1 } }]],
  ];
}

async function listed<Item>(commands: Commands, command: Document): Promise<Item[]> {
  return ((await commands.run(command)).cursor as { firstBatch: Item[] }).firstBatch;
}

/** The names of a collection's indexes. Throws if it is unfit for records. */
async function inspect(commands: Commands, name: string): Promise<string[]> {
  const [info] = await listed<CollectionInfo>(commands, { listCollections: 1, filter: { name } });
  if (!info) return [];
  const unfit = (fault: string): Error =>
    new Error(
      `The collection ${name} ${fault}. Give MongoBackend another collection, which it then creates.`,
    );
  if (info.type !== 'collection') throw unfit(`is a ${info.type}`);
  if (info.options.capped) throw unfit('is capped, and so would drop records');
  if (info.options.collation) throw unfit('has a collation, under which two keys may count as one');

  const names = (await listed<Index>(commands, { listIndexes: name })).map((index) => index.name);
  const versions = names.map((each) => Number(VERSIONED_NAME.exec(each)?.[1] ?? 0));
  checkSchemaVersion(`The collection ${name}`, Math.max(...versions), SCHEMA_VERSION);
  return names;
}

/** The commands that would create what is missing. Any number of replicas may run them at once. */
export async function missingSchema(commands: Commands, collection: string): Promise<Document[]> {
  const missing: Document[] = [];
  for (const [name, wanted] of indexesOf(collection)) {
    const present = await inspect(commands, name);
    const indexes = wanted.filter((index) => !present.includes(index.name));
    if (indexes.length > 0) missing.push({ createIndexes: name, indexes });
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
