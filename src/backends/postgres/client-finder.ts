import { randomUUID } from 'node:crypto';
import type { Pool, PoolClient } from 'pg';
import { driverNotHeard, EndWatch, messagesOf } from './end-watch.js';

/** Finds the client under a library's transaction, which most libraries hide. */
export class ClientFinder {
  private readonly clients = new WeakSet<PoolClient>();
  private readonly sought = new Map<string, (client: PoolClient) => void>();
  /** The backend's own start-up reads rows, so this stays false only if the driver has changed. */
  private heardRows = false;

  constructor(pool: Pool) {
    pool.on('acquire', (client) => this.include(client));
  }

  include(client: PoolClient): void {
    if (this.clients.has(client)) return;
    this.clients.add(client);
    this.heardRows ||= 'native' in client;
    messagesOf(client)?.on('dataRow', ({ fields }: { fields: string[] }) => {
      this.heardRows = true;
      if (this.sought.size > 0) this.sought.get(fields[0]!)?.(client);
    });
  }

  /** `select` gets the token back in a first column. The client that receives it is then watched. */
  async watch<T>(select: (token: string) => Promise<T>): Promise<[T, EndWatch | undefined]> {
    const token = randomUUID();
    let watch: EndWatch | undefined;
    this.sought.set(token, (client) => (watch = new EndWatch(client)));
    const value = await select(token).finally(() => this.sought.delete(token));
    if (!this.heardRows) throw driverNotHeard();
    return [value, watch];
  }
}
