import { eventually } from '../test/support/eventually.js';
import { startMongod, type MongoMember } from '../test/support/mongodb-server.js';

const ELECTION_LIMIT_MS = 120_000;
/** A fifth of the default. Less would make a busy machine elect all the time. */
const SETTINGS = { electionTimeoutMillis: 2000, heartbeatIntervalMillis: 500 };

/** A replica set of three. Its members have names, so that each app can resolve them to its own proxies. */
export class ReplicatedMongo {
  private down: MongoMember | undefined;

  private constructor(private readonly members: MongoMember[]) {}

  static async start(): Promise<ReplicatedMongo> {
    const starts = [0, 1, 2].map(() => startMongod({ config: ['--replSet=rs'] }));
    const set = new ReplicatedMongo(await Promise.all(starts));
    const members = set.hosts.map((host, _id) => ({ _id, host }));
    await set.members[0]!.command({ replSetInitiate: { _id: 'rs', members, settings: SETTINGS } });
    await set.primary();
    return set;
  }

  get ports(): number[] {
    return this.members.map(({ port }) => port);
  }

  get url(): string {
    return `mongodb://${this.hosts.join()}/app?replicaSet=rs`;
  }

  async kill(): Promise<void> {
    this.down = await this.primary();
    await this.down.kill();
  }

  async start(): Promise<void> {
    await this.down!.start();
    this.down = undefined;
    await this.primary();
  }

  async untilInSync(): Promise<void> {
    await eventually(async () => {
      const states = await Promise.all(this.members.map((it) => it.command({ hello: 1 })));
      if (states.some((it) => !it.isWritablePrimary && !it.secondary)) {
        throw new Error('A member did not come back.');
      }
    }, ELECTION_LIMIT_MS);
  }

  /** The secondaries stay connected, and copy nothing more. */
  async holdReplication(): Promise<void> {
    await this.setCopying(false);
  }

  /** Kills the primary. It returns once the others have elected one, and must then undo what only it has. */
  async failOver(): Promise<void> {
    await this.kill();
    await this.setCopying(true);
    await this.primary();
    await this.start();
  }

  async stop(): Promise<void> {
    await Promise.all(this.members.map((member) => member.stop()));
  }

  private get hosts(): string[] {
    return this.ports.map((port) => `localhost:${port}`);
  }

  private get living(): MongoMember[] {
    return this.members.filter((member) => member !== this.down);
  }

  private async setCopying(copies: boolean): Promise<void> {
    const failPoint = { configureFailPoint: 'stopReplProducer', mode: copies ? 'off' : 'alwaysOn' };
    await Promise.all(this.living.map((member) => eventually(() => member.command(failPoint))));
  }

  private primary(): Promise<MongoMember> {
    return eventually(async () => {
      for (const member of this.living) {
        if ((await member.command({ hello: 1 })).isWritablePrimary) return member;
      }
      throw new Error('No member was elected.');
    }, ELECTION_LIMIT_MS);
  }
}
