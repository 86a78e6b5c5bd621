import { clock, sleep, within, type Timer } from '../../core/clock.js';
import { messageOf } from '../../core/events.js';
import type { Connection, Master } from './connection.js';
import { replicationOf, type Replication } from './info.js';
import type { OwnConnection } from './own-connection.js';

/** A write that a master with replicas has taken. */
export interface ReplicatedWrite {
  readonly replication: Replication;
  /** The full name of a key on that master. */
  readonly key: string;
}

export interface WaitSettings {
  readonly timeoutMs: number;
  readonly warn: (message: string) => void;
}

interface Waiter {
  readonly key: string;
  readonly needed: number;
  readonly giveUpAt: number;
  /** An offset past the write. The waiter's first round sets it. */
  offset?: number;
  readonly resolve: (value: undefined) => void;
  readonly reject: (error: Error) => void;
}

/** One WAIT lasts this long at most, so that a replica that has left holds nobody up. */
const ROUND_MS = 200;
const PAUSE_MS = 20;
const IDLE_MS = 60_000;

/**
 * WAIT covers the stream up to its own connection's last write, so this makes one that leaves
 * nothing. It begins with an UNLINK for the sake of a full server: see `SCRIPT`.
 */
const BARRIER = `
redis.call('UNLINK', KEYS[1])
redis.call('SET', KEYS[1], '')
redis.call('UNLINK', KEYS[1])
return redis.call('INFO', 'replication')
`;

const WAIT_REFUSED = /^(NOPERM|ERR unknown command)/;
const SLOW_WITHOUT_WAIT =
  'RedisBackend may not use WAIT, so each new key waits up to a second for the replicas to report by themselves. Add +wait to the ACL of its user.';

/** Holds writes back until the replicas have them, without blocking the app's client. */
export class ReplicaWait {
  /** The backend's start replaces these. */
  settings: WaitSettings = { timeoutMs: 5000, warn: () => undefined };
  private readonly masters = new Map<string, MasterWait>();

  constructor(
    private readonly connection: Connection,
    /** No more replicas than this need to confirm a write. */
    private readonly maxReplicas: number,
  ) {}

  /** Whether a write of the last minute had replicas to wait for. */
  get isInUse(): boolean {
    return this.masters.size > 0;
  }

  /** Rejects unless the replicas that were online at the write confirm it in time. */
  confirm({ replication, key }: ReplicatedWrite): Promise<undefined> {
    const { id, replicaOffsets } = replication;
    // Any replica may be promoted, so all count. One that is still loading counts only if alone.
    const loaded = replicaOffsets.filter((offset) => offset > 0).length;
    const needed = Math.min(Math.max(loaded, 1), this.maxReplicas);
    if (needed === 0) return Promise.resolve(undefined);
    const giveUpAt = clock.now() + this.settings.timeoutMs;
    const master = this.masters.get(id) ?? this.add(id);
    return new Promise((resolve, reject) => {
      master.add({ key, needed, giveUpAt, resolve, reject });
    });
  }

  stop(): void {
    for (const master of this.masters.values()) master.stop();
  }

  private add(id: string): MasterWait {
    const master = new MasterWait(this.connection, id, this.settings, () => {
      if (this.masters.get(id) === master) this.masters.delete(id);
    });
    this.masters.set(id, master);
    return master;
  }
}

/** Confirms one master's writes in rounds. All writes that wait at a round's start share it. */
class MasterWait {
  private readonly waiters = new Set<Waiter>();
  private own: OwnConnection | undefined;
  private running = false;
  private mayUseWait = true;
  private idle: Timer | undefined;

  constructor(
    private readonly connection: Connection,
    private readonly replicationId: string,
    private readonly settings: WaitSettings,
    private readonly onStop: () => void,
  ) {}

  add(waiter: Waiter): void {
    this.waiters.add(waiter);
    if (!this.running) void this.run();
  }

  stop(): void {
    clock.cancel(this.idle);
    for (const waiter of this.waiters) this.refuse(waiter, 'the backend has stopped');
    this.disconnect();
    this.onStop();
  }

  private async run(): Promise<void> {
    this.running = true;
    clock.cancel(this.idle);
    // Lets the other writes of the same batch join the first round.
    await Promise.resolve();
    while (this.waiters.size > 0) {
      let why = `they took more than ${this.settings.timeoutMs} ms`;
      try {
        await this.round(this.own ?? (await this.connect()));
      } catch (error) {
        why = `the connection for WAIT failed (${messageOf(error)})`;
        this.disconnect();
        await sleep(PAUSE_MS);
      }
      const now = clock.now();
      for (const waiter of this.waiters) if (now >= waiter.giveUpAt) this.refuse(waiter, why);
    }
    this.running = false;
    this.idle = clock.after(IDLE_MS, () => this.stop()).unref();
  }

  private async round(own: OwnConnection): Promise<void> {
    const waiters = Array.from(this.waiters);
    if (waiters.length === 0) return this.disconnect();
    const mostNeeded = waiters.reduce((most, { needed }) => Math.max(most, needed), 0);
    const barrier = own.send('EVAL', BARRIER, '1', `${waiters.at(-1)!.key}:wait`);
    const [info, confirmed] = await this.inTime(Promise.all([barrier, this.wait(own, mostNeeded)]));

    const { id, offset, replicaOffsets } = replicationOf(String(info));
    if (id !== this.replicationId) {
      for (const waiter of waiters) this.refuse(waiter, 'the master has changed');
      return this.disconnect();
    }
    for (const waiter of waiters) {
      // A replica that lags by more than a round never satisfies a WAIT, but its offset gets there.
      const target = (waiter.offset ??= Math.max(offset, 1));
      const caughtUp = replicaOffsets.filter((reached) => reached >= target).length;
      if (Math.max(confirmed, caughtUp) >= waiter.needed) {
        this.waiters.delete(waiter);
        waiter.resolve(undefined);
      } else if (replicaOffsets.length < waiter.needed) {
        // It may have left because it was promoted, without the write.
        this.refuse(waiter, 'one of them has left');
      }
    }
  }

  /** How many replicas are known to have all that this connection has written. */
  private async wait(own: OwnConnection, replicas: number): Promise<number> {
    if (!this.mayUseWait) return sleep(PAUSE_MS).then(() => 0);
    try {
      return Number(await own.send('WAIT', String(replicas), String(ROUND_MS)));
    } catch (error) {
      if (!WAIT_REFUSED.test(messageOf(error))) throw error;
      this.mayUseWait = false;
      this.settings.warn(SLOW_WITHOUT_WAIT);
      return 0;
    }
  }

  private async connect(): Promise<OwnConnection> {
    const own = await this.inTime(this.findMaster().then((master) => master.ownConnection()));
    this.own = own;
    await this.inTime(own.connect());
    return own;
  }

  private async findMaster(): Promise<Master> {
    const masters = await this.connection.masters();
    if (masters.length === 1) return masters[0]!;
    const ifOurs = async (master: Master): Promise<Master> => {
      if (replicationOf(await master.info()).id === this.replicationId) return master;
      throw new Error('Another master');
    };
    return Promise.any(masters.map(ifOurs)).catch((cause: unknown) => {
      throw new Error('The master that took the write is gone', { cause });
    });
  }

  private disconnect(): void {
    this.own?.close();
    this.own = undefined;
  }

  private inTime<T>(call: Promise<T>): Promise<T> {
    return within(this.settings.timeoutMs + ROUND_MS, 'Redis', call);
  }

  private refuse(waiter: Waiter, why: string): void {
    this.waiters.delete(waiter);
    waiter.reject(
      new Error(
        `The replicas of Redis did not confirm a write, so its work does not start: ${why}. Check them with INFO replication, or lower waitForReplicas.`,
      ),
    );
  }
}
