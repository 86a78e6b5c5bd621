import { EventEmitter } from 'node:events';
import type { Socket } from 'node:net';
import type { Client, Pool, PoolClient } from 'pg';
import { OwnPool, type Opener } from '../sql/own-pool.js';

/** As much of a `Pool` of `pg` as the backend uses. */
export class OwnPgPool extends OwnPool<PoolClient> {
  readonly options: { max: number };
  private readonly events = new EventEmitter();
  readonly on = this.events.on.bind(this.events);
  readonly listeners = this.events.listeners.bind(this.events);

  constructor(opener: Opener<PoolClient>) {
    super(
      opener,
      (client) => (client as Partial<Client>).connection?.stream as Socket | undefined,
      (client) => void client.end(),
    );
    this.options = { max: opener.size };
  }

  asPool(): Pool {
    return this as unknown as Pool;
  }

  async connect(): Promise<PoolClient> {
    const client = await this.take();
    client.release = (isBroken) => (isBroken ? this.close(client) : this.giveBack(client));
    this.events.emit('acquire', client);
    return client;
  }
}
