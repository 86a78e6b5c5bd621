import type { Db, Document, RunCommandOptions } from 'mongodb';
import { Timeout, within } from '../../core/clock.js';
import { DUPLICATE_KEY } from './errors.js';

export const SERVER = 'MongoDB';
export const DURABLE = { w: 'majority', j: true } as const;
/** The server's clock in milliseconds, as an expression. */
export const NOW = { $toDouble: '$$NOW' };

/** Added to our own time limit, so that the server's ends a command first: ours closes the connection. */
const GRACE_MS = 500;

export interface Updated {
  /** How many documents matched or were inserted. */
  readonly n: number;
  readonly nModified: number;
  readonly upserted?: readonly { readonly index: number }[];
}

interface WriteError {
  readonly index: number;
  readonly code: number;
  readonly errmsg: string;
}

type Options = Pick<RunCommandOptions, 'session' | 'promoteBuffers'>;

interface Reply extends Document {
  readonly writeErrors?: readonly WriteError[];
}

/**
 * Sends commands as they are. Unlike a collection's methods, `db.command()` takes nothing from the
 * app's client: no concern, read preference, BSON option or `pkFactory`, and it repeats no write.
 */
export class Commands {
  constructor(
    /** Asked anew for each command. */
    private readonly db: () => Db,
    readonly limitMs: () => number,
  ) {}

  withLimit(limitMs: number): Commands {
    return new Commands(this.db, () => limitMs);
  }

  /**
   * Rejects for an error of any one statement too, when the others may have been carried out.
   * A duplicate key is no error: its statement has lost a race, and changes nothing.
   */
  async run(command: Document, given?: Options): Promise<Reply> {
    const abort = new AbortController();
    const { signal } = abort;
    const options = { readPreference: 'primary', promoteBuffers: true, signal, ...given } as const;
    const sent = this.db().command(command, options);
    try {
      const reply: Reply = await within(this.limitMs() + GRACE_MS, SERVER, sent);
      const failure = reply.writeErrors?.find(({ code }) => code !== DUPLICATE_KEY);
      if (failure) throw Object.assign(new Error(failure.errmsg), { code: failure.code });
      return reply;
    } catch (error) {
      // Else the driver would go on waiting for a server or a connection, and send it much later.
      if (error instanceof Timeout) abort.abort(error);
      throw error;
    }
  }

  /**
   * Resolves once no election or crash can undo the write. If it changes nothing, the same holds
   * for the documents that it has matched.
   */
  write(command: Document): Promise<Reply> {
    return this.run({ ...command, writeConcern: DURABLE, maxTimeMS: this.limitMs() });
  }

  /** Resolves to the places of those documents whose id was taken. */
  async insert(collection: string, documents: Document[]): Promise<Set<number>> {
    const { writeErrors } = await this.write({ insert: collection, documents, ordered: false });
    return new Set(writeErrors?.map(({ index }) => index));
  }

  update(collection: string, updates: Document[]): Promise<Updated> {
    return this.write({ update: collection, updates, ordered: false }) as Promise<Updated>;
  }

  /** Resolves to the number of documents deleted. Each filter must name their ids. */
  async delete(collection: string, filters: Document[]): Promise<number> {
    // Without the hint, the server may walk all expired records to find a few.
    const deletes = filters.map((q) => ({ q, limit: 0, hint: { _id: 1 } }));
    return (await this.write({ delete: collection, deletes, ordered: false })).n as number;
  }

  /** Gives what no election can undo, and of that only as much as one reply of 16 MB holds. */
  async find<Found>(collection: string, query: Document, options?: Options): Promise<Found[]> {
    const command = {
      find: collection,
      singleBatch: true,
      batchSize: 2 ** 30,
      readConcern: { level: 'majority' },
      maxTimeMS: this.limitMs(),
      ...query,
    };
    const { cursor } = await this.run(command, options);
    return (cursor as { firstBatch: Found[] }).firstBatch;
  }

  async now(): Promise<number> {
    return ((await this.run({ hello: 1 })).localTime as Date).getTime();
  }
}
