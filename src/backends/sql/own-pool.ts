import type { EventEmitter } from 'node:events';
import type { Socket } from 'node:net';
import { clock, Timeout, within, type Timer } from '../../core/clock.js';

const IDLE_MS = 10_000;
const OPENING_MS = 10_000;

/** Opens connections as a library does for its own pool: with its settings, password and hooks. */
export interface Opener<Client> {
  /** That of the library's pool. */
  readonly size: number;
  readonly open: () => Promise<Client>;
}

/**
 * The backend's connections beside a library whose pool is not the driver's. Borrowing from that
 * would let the app's queries starve the leases. An idle connection keeps no process alive and soon
 * closes, so nobody has to end this pool.
 */
export class OwnPool<Client extends EventEmitter> {
  /** Connections that are in use, idle or being opened. */
  totalCount = 0;
  private readonly idle = new Map<Client, Timer>();
  private readonly alive = new WeakSet<Client>();
  private readonly waiters: (() => void)[] = [];

  constructor(
    readonly opener: Opener<Client>,
    private readonly socketOf: (client: Client) => Socket | undefined,
    private readonly disconnect: (client: Client) => void,
  ) {}

  get idleCount(): number {
    return this.idle.size;
  }

  protected async take(): Promise<Client> {
    while (this.idle.size === 0 && this.totalCount >= this.opener.size) {
      await new Promise<void>((resolve) => this.waiters.push(resolve));
    }
    // The one that was used last, so that the others can close.
    const client = [...this.idle.keys()].at(-1);
    if (!client) return this.open();
    this.leaveIdle(client);
    this.socketOf(client)?.ref();
    return client;
  }

  protected giveBack(client: Client): void {
    if (!this.alive.has(client)) return;
    this.socketOf(client)?.unref();
    this.idle.set(client, clock.after(IDLE_MS, () => this.close(client)).unref());
    this.waiters.shift()?.();
  }

  protected close(client: Client): void {
    if (!this.alive.delete(client)) return;
    this.leaveIdle(client);
    this.disconnect(client);
    this.freePlace();
  }

  /** For shutdown: a connection that is still open would keep a test from dropping its database. */
  closeIdle(): void {
    for (const client of this.idle.keys()) this.close(client);
  }

  private async open(): Promise<Client> {
    this.totalCount++;
    const opening = this.opener.open();
    try {
      const client = await within(OPENING_MS, 'The database', opening);
      this.alive.add(client);
      const close = (): void => this.close(client);
      client.on('error', close);
      this.socketOf(client)?.on('close', close);
      return client;
    } catch (error) {
      if (error instanceof Timeout) opening.then(this.disconnect, () => undefined);
      this.freePlace();
      throw error;
    }
  }

  private leaveIdle(client: Client): void {
    clock.cancel(this.idle.get(client));
    this.idle.delete(client);
  }

  private freePlace(): void {
    this.totalCount--;
    this.waiters.shift()?.();
  }
}
