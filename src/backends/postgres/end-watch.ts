import { randomUUID } from 'node:crypto';
import type { EventEmitter } from 'node:events';
import type { Client, Pool, PoolClient } from 'pg';

/** The emitter of the server's messages, which `pg` does not document. `pg-native` has none. */
const messagesOf = (client: PoolClient): EventEmitter | undefined =>
  (client as Partial<Client>).connection;

type Found = (client: PoolClient, row: string[]) => void;

/** Finds the client under a transaction, which most libraries hide. */
export class ClientFinder {
  private readonly clients = new WeakSet<PoolClient>();
  private readonly sought = new Map<string, Found>();
  /** The backend's own start-up reads rows, so this stays false only if the driver has changed. */
  heardRows = false;

  constructor(pool: Pool) {
    pool.on('acquire', (client) => this.include(client));
  }

  include(client: PoolClient | undefined): void {
    if (!client || this.clients.has(client)) return;
    this.clients.add(client);
    this.heardRows ||= 'native' in client;
    messagesOf(client)?.on('dataRow', ({ fields }: { fields: string[] }) => {
      this.heardRows = true;
      if (this.sought.size > 0) this.sought.get(fields[0]!)?.(client, fields);
    });
  }

  /** `select` gets the token back in a first column. `found` is called as that row comes in. */
  async find<T>(select: (token: string) => Promise<T>, found: Found): Promise<T> {
    const token = randomUUID();
    this.sought.set(token, found);
    return select(token).finally(() => this.sought.delete(token));
  }
}

/**
 * Notices from the server's answers that the work has ended its transaction. It then closes the
 * connection before `pg` sends the next query, whichever library has queued that.
 */
export class EndWatch {
  ended = false;
  mayHaveCommitted = false;
  /** Whether the driver has reported an answer inside the transaction. */
  heard = false;
  /** Set once the work has failed, from when the next ROLLBACK is the library's own. */
  rollingBack = false;
  /** Set once the work has saved, from when the next COMMIT is the library's own. */
  committing = false;
  /** The library's own COMMIT or ROLLBACK has been answered. */
  isOver = false;
  /** How many savepoints are younger than the save. Unset before that. */
  private savepoints: number | undefined;
  /** The command tags of the answer so far, one for each statement that succeeded. */
  private tags: string[] = [];

  constructor(
    private readonly client: PoolClient,
    private readonly failUnlessSameTransaction: string,
  ) {
    messagesOf(client)?.on('commandComplete', this.onCommand);
    messagesOf(client)?.prependListener('readyForQuery', this.onReady);
  }

  /** From here on, a rollback to a savepoint of the work would undo the save and keep the rest. */
  expectSave(): void {
    this.savepoints = 0;
  }

  stop(): void {
    messagesOf(this.client)?.off('commandComplete', this.onCommand);
    messagesOf(this.client)?.off('readyForQuery', this.onReady);
  }

  private readonly onCommand = ({ text }: { text: string }): void => void this.tags.push(text);

  private readonly onReady = ({ status }: { status: string }): void => {
    const tags = this.tags.splice(0);
    this.heard ||= tags.length > 0 && status === 'T';
    const isIdle = status === 'I';
    const rollback = tags.indexOf('ROLLBACK');
    const ranMore = tags.slice(rollback + 1).some((tag) => tag !== 'ROLLBACK');

    if (isIdle && (this.committing || (this.rollingBack && rollback === 0 && !ranMore))) {
      this.isOver = true;
      this.stop();
    } else if (tags.includes('COMMIT') || tags.includes('PREPARE TRANSACTION')) {
      this.end(true);
    } else if (isIdle) {
      // What follows a ROLLBACK in the same text commits. A pipeline has sent the next text already.
      const { pipeline = false } = this.client as { pipeline?: boolean };
      this.end((rollback >= 0 && ranMore) || pipeline);
    } else if (this.undoesSave(tags)) {
      void this.client.end();
    } else if (this.rollingBack && ranMore) {
      // Work that nobody awaits goes on, and its next query would run after the ROLLBACK.
      void this.client.end();
    } else if (rollback >= 0 && !this.committing) {
      // ROLLBACK AND CHAIN answers like ROLLBACK TO SAVEPOINT. The check aborts what it has begun.
      this.client.query(this.failUnlessSameTransaction).catch(() => undefined);
    }
  };

  private undoesSave(tags: string[]): boolean {
    if (this.savepoints === undefined) return false;
    for (const tag of tags) {
      if (tag === 'SAVEPOINT') this.savepoints++;
      else if (tag === 'RELEASE') this.savepoints--;
      else if (tag === 'ROLLBACK' && this.savepoints <= 0) return true;
    }
    return false;
  }

  private end(mayHaveCommitted: boolean): void {
    this.ended = true;
    this.mayHaveCommitted ||= mayHaveCommitted;
    void this.client.end();
  }
}
