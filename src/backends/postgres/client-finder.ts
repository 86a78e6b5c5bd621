import { randomUUID } from 'node:crypto';
import type { Pool, PoolClient } from 'pg';
import { messagesOf } from './end-watch.js';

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
