import { Delivery, type Outcome } from './delivery.js';
import type { MessageContext } from './message-context.js';

type Offsets = { topic: string; partition: number; offset: string }[];

interface Consumer {
  commitOffsets(offsets: Offsets): Promise<void>;
}

export interface KafkaContext {
  getTopic(): string;
  getPartition(): number;
  getMessage(): { readonly offset: string; readonly key?: unknown };
  getHeartbeat(): () => Promise<void>;
  getConsumer(): Consumer;
}

/** Nest sends an object with its own `toString()` as that text. A stored copy loses the method. */
function hasOwnText(value: unknown): boolean {
  if (typeof value !== 'object' || value === null) return false;
  if (Array.isArray(value) || Buffer.isBuffer(value)) return false;
  return value.toString !== Object.prototype.toString;
}

/** A record of a partition. An error has it fetched again, and anything else moves on. */
export class KafkaDelivery extends Delivery {
  override readonly returnsOnError = true;
  declare protected readonly context: MessageContext & KafkaContext;
  private readonly consumer = this.kafka.getConsumer();
  /** Sent when all handlers have left, unless the record must come again. */
  private readonly commits: Offsets[] = [];
  private handlers = 0;
  private hasFailed = false;

  private get kafka(): KafkaContext {
    return this.context;
  }

  override get canComeAgain(): boolean {
    return true;
  }

  /** Stored format: this is the key of an event that has none. */
  override get position(): string {
    const { kafka } = this;
    return `${kafka.getTopic()}/${kafka.getPartition()}/${kafka.getMessage().offset}`;
  }

  /** Nest parses a key that looks like JSON, and leaves a binary one as it is. */
  override get recordKey(): string | undefined {
    const { key } = this.kafka.getMessage();
    return key === null || key === undefined ? undefined : JSON.stringify(key);
  }

  override enter(): void {
    this.handlers++;
  }

  override leave(failed: boolean): void {
    this.hasFailed ||= failed;
    this.handlers--;
    this.sendCommits();
  }

  override holdAcks(): void {
    const commitOffsets = async (offsets: Offsets): Promise<void> => {
      this.commits.push(offsets);
      this.sendCommits();
    };
    this.kafka.getConsumer = () => ({ ...this.consumer, commitOffsets });
  }

  /** Throws during a rebalance, which waits for this consumer to let go of its partitions. */
  override keepAlive(): Promise<void> {
    return this.kafka.getHeartbeat()();
  }

  override settle(outcome: Outcome): string | undefined {
    // Waiting for an operator would hold up every later record of the partition.
    const isLost = outcome === 'invalid' || outcome === 'unknown';
    if (isLost || outcome === 'answered') this.passOver();
    return isLost ? `It was passed over at topic/partition/offset ${this.position}.` : undefined;
  }

  override storable(reply: unknown): unknown {
    const { key, value } = Object(reply) as { key?: unknown; value?: unknown };
    if (this.server.options.serializer || ![reply, key, value].some(hasOwnText)) return reply;
    // This gives a record whose key and value are text, which Nest then sends as it is.
    return { ...(this.server.serialize(reply) as object) };
  }

  /** An app that commits by hand does so in its handler, which has not run. */
  private passOver(): void {
    if (this.server.options.run?.autoCommit !== false) return;
    const { kafka } = this;
    const offset = String(BigInt(kafka.getMessage().offset) + 1n);
    this.commits.push([{ topic: kafka.getTopic(), partition: kafka.getPartition(), offset }]);
  }

  private sendCommits(): void {
    if (this.handlers > 0 || this.hasFailed) return;
    for (const offsets of this.commits.splice(0)) {
      // The next commit covers a lost one, or else the record comes again and is passed over.
      this.consumer.commitOffsets(offsets).catch(() => undefined);
    }
  }
}
