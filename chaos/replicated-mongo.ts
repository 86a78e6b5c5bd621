import { eventually } from '../test/support/eventually.js';
import {
  startReplicaSet,
  type MongoMember,
  type ReplicaSet,
} from '../test/support/mongodb-server.js';

/** The faults of a replica set of three. */
export class ReplicatedMongo {
  readonly url: string;
  readonly ports: number[];
  private down: MongoMember | undefined;

  private constructor(private readonly set: ReplicaSet) {
    this.url = set.url;
    this.ports = set.members.map(({ port }) => port);
  }

  static async start(): Promise<ReplicatedMongo> {
    return new ReplicatedMongo(await startReplicaSet());
  }

  async kill(): Promise<void> {
    this.down = await this.set.primary();
    await this.down.kill();
  }

  async start(): Promise<void> {
    await this.down!.start();
    this.down = undefined;
    await this.set.primary();
  }

  untilInSync(): Promise<void> {
    return this.set.untilWhole();
  }

  /** The secondaries stay connected, and copy nothing more. */
  holdReplication(): Promise<void> {
    return this.setCopying(false);
  }

  /** Kills the primary, and restarts it after the election. It must then undo the writes that only it has. */
  async failOver(): Promise<void> {
    await this.kill();
    await this.setCopying(true);
    await this.set.primary();
    await this.start();
  }

  stop(): Promise<void> {
    return this.set.stop();
  }

  private async setCopying(copies: boolean): Promise<void> {
    const failPoint = { configureFailPoint: 'stopReplProducer', mode: copies ? 'off' : 'alwaysOn' };
    const living = this.set.members.filter((member) => member !== this.down);
    await Promise.all(living.map((member) => eventually(() => member.command(failPoint))));
  }
}
