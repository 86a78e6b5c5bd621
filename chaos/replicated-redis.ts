import { eventually } from '../test/support/eventually.js';
import { startRedis, type RedisServer } from '../test/support/redis-server.js';
import { startProxy, type TcpProxy } from '../test/support/tcp-proxy.js';

/** A replica of a million keys is copied whole, also after each crash of its master. */
const SYNC_LIMIT_MS = 180_000;

export function startDurableRedis(): Promise<RedisServer> {
  return startRedis({ config: ['appendfsync always'] });
}

async function infoOf(server: RedisServer): Promise<Record<string, string | undefined>> {
  const lines = String(await server.command('INFO')).split('\r\n');
  return Object.fromEntries(lines.map((line) => line.split(':', 2) as [string, string]));
}

/** A Redis master, and a replica that follows it through a proxy. */
export class ReplicatedRedis {
  private replica!: RedisServer;
  private link!: TcpProxy;
  private promotion: Promise<void> | undefined;

  private constructor(private master: RedisServer) {}

  static async start(): Promise<ReplicatedRedis> {
    const redis = new ReplicatedRedis(await startDurableRedis());
    await redis.attachReplica();
    return redis;
  }

  get port(): number {
    return this.master.port;
  }

  get url(): string {
    return this.master.url;
  }

  kill(): Promise<void> {
    return this.master.kill();
  }

  start(): Promise<void> {
    return this.master.start();
  }

  /** Waits until the replica has all that the master had when it came online, on its disk too. */
  async untilInSync(): Promise<void> {
    const offset = await eventually(async () => {
      const { slave0, master_repl_offset } = await infoOf(this.master);
      if (!slave0?.includes('state=online')) throw new Error('The replica did not come online.');
      return Number(master_repl_offset);
    }, SYNC_LIMIT_MS);
    await eventually(async () => {
      const info = await infoOf(this.replica);
      const hasAll = info.master_link_status === 'up' && Number(info.slave_repl_offset) >= offset;
      const isOnDisk = info.aof_rewrite_in_progress === '0' && info.aof_rewrite_scheduled === '0';
      if (!hasAll || !isOnDisk) throw new Error('The replica did not catch up.');
    }, SYNC_LIMIT_MS);
  }

  /** The replica stays connected, and hears nothing more. */
  holdReplication(): void {
    this.link.hang();
  }

  /** Kills the master, with all that the replica has not heard, promotes the replica and starts another. */
  failOver(onPromoted: (port: number) => void): Promise<void> {
    return (this.promotion = this.promoteReplica(onPromoted));
  }

  async stop(): Promise<void> {
    // A promotion under way is about to start another server.
    await this.promotion?.catch(() => undefined);
    await Promise.all([this.master.stop(), this.replica.stop(), this.link.close()]);
  }

  private async promoteReplica(onPromoted: (port: number) => void): Promise<void> {
    await this.master.stop();
    await this.link.close();
    this.master = this.replica;
    await this.master.command('REPLICAOF', 'NO', 'ONE');
    onPromoted(this.master.port);
    await this.attachReplica();
  }

  private async attachReplica(): Promise<void> {
    this.link = await startProxy(this.master.port);
    this.replica = await startDurableRedis();
    // Not in its configuration, or it would be a replica again after a promotion and a crash.
    await this.replica.command('REPLICAOF', '127.0.0.1', this.link.port);
  }
}
