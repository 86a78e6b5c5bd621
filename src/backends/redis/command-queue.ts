import { NothingWritten } from '../../core/backend.js';
import { oncePerTurn } from '../../core/end-of-turn.js';
import { messageOf } from '../../core/events.js';
import { bytesOf, encodeCommands, type Command } from './command.js';
import type { Connection } from './connection.js';
import { replicationOf } from './info.js';
import type { ReplicatedWrite } from './replica-wait.js';
import { SCRIPT, SCRIPT_SHA } from './script.js';

/** Small enough that Redis never blocks for long. */
const BATCH_COMMANDS = 64;
const BATCH_BYTES = 256 * 1024;
/** With each batch, so that some tens of them forget a burst. */
const PEAK_DECAY = 0.9;
const CLOSED =
  'The Redis client is closed. Connect it before the app starts, and close it no earlier than in onApplicationShutdown.';
const IN_MULTI =
  'Redis has only queued the command, because the app has sent MULTI on the same client. Send a transaction in one piece, as multi() with exec() does, or on a client of its own.';

/**
 * Turns the script's answer, and the server's time when it gave it, into the caller's. `write` comes
 * with every answer that gave a record a new owner on a master with replicas.
 */
export type Reader<T> = (
  answer: Buffer | number,
  now: number,
  write?: ReplicatedWrite,
) => T | Promise<T>;

interface Waiting {
  readonly command: Command;
  readonly read: Reader<unknown>;
  readonly resolve: (value: never) => void;
  readonly reject: (error: unknown) => void;
}

interface Batch {
  readonly group: string;
  readonly waiting: Waiting[];
  bytes: number;
}

/** A full server refuses a claim only if it is the script's first write. */
const claimsFirst = (left: Waiting, right: Waiting): number =>
  Number(right.command.action === 'claim') - Number(left.command.action === 'claim');

const failedWith = (error: unknown, code: string): boolean => messageOf(error).includes(code);

/**
 * Sends commands in batches, each as one script, and in a Cluster each for one slot. A batch goes at
 * the end of the turn of the event loop, or as soon as it has half of the commands that are usually
 * under way: Redis then works on one half while the app prepares the other. So commands that come
 * one at a time go at once.
 *
 * A batch has one index. Outside a Cluster that is `sharedIndex`, whatever the records' buckets, so
 * that a batch changes it in one step. The list looks a record up by its id, from any index.
 */
export class CommandQueue {
  private readonly batches = new Map<string, Batch>();
  /** By group, the server's time when it last said that it has no replicas. */
  private readonly aloneAt = new Map<string, number>();
  private bySlot: boolean;
  private unanswered = 0;
  /** The most commands that have lately been unanswered at once. */
  private peak = 0;
  private readonly flushSoon = oncePerTurn(() => {
    for (const batch of this.batches.values()) void this.send(batch);
    this.batches.clear();
  });

  constructor(
    private readonly connection: Connection,
    private readonly sharedIndex: string,
  ) {
    this.bySlot = connection.isCluster;
  }

  run<T>(command: Command, read: Reader<T>): Promise<T> {
    return new Promise((resolve, reject) => this.add({ command, read, resolve, reject }));
  }

  private add(waiting: Waiting): void {
    this.peak = Math.max(this.peak, ++this.unanswered);
    const { index, needsOwnIndex } = waiting.command;
    const group = this.bySlot || needsOwnIndex ? index : this.sharedIndex;
    let batch = this.batches.get(group);
    if (!batch) this.batches.set(group, (batch = { group, waiting: [], bytes: 0 }));
    batch.bytes += bytesOf(waiting.command);
    const fullAt = Math.min(this.peak / 2, BATCH_COMMANDS);
    if (batch.waiting.push(waiting) >= fullAt || batch.bytes >= BATCH_BYTES) {
      this.batches.delete(group);
      void this.send(batch);
    } else this.flushSoon();
  }

  private async send({ group, waiting, bytes }: Batch): Promise<void> {
    const commands = waiting.sort(claimsFirst).map(({ command }) => command);
    this.peak *= PEAK_DECAY;
    let answers: unknown[];
    try {
      if (this.connection.isClosed()) throw new NothingWritten(CLOSED);
      const [keys, input] = encodeCommands(commands, bytes, group, this.aloneAt.get(group) ?? 0);
      answers = (await this.connection.run('evalSha', SCRIPT_SHA, keys, input).catch((error) => {
        if (!failedWith(error, 'NOSCRIPT')) throw error;
        return this.connection.run('eval', SCRIPT, keys, input);
      })) as unknown[];
      if (!Array.isArray(answers)) throw new Error(IN_MULTI);
    } catch (error) {
      // A plain client may talk to a sharded server, which says so before it runs anything.
      const mixed = commands.some(({ index }) => index !== group);
      if (!mixed || !failedWith(error, 'CROSSSLOT'))
        return waiting.forEach((each) => each.reject(error));
      this.bySlot = true;
      return waiting.forEach((each) => this.add(each));
    } finally {
      this.unanswered -= waiting.length;
    }

    const now = Number(answers[0]);
    const write = this.readReplicas(group, now, answers[waiting.length + 1]);
    waiting.forEach(({ read, resolve, reject }, at) => {
      const answer = answers[at + 1];
      try {
        if (Array.isArray(answer)) throw new NothingWritten(`Redis refused: ${String(answer[0])}`);
        // ioredis can be set to give numbers as text.
        resolve(read(Buffer.isBuffer(answer) ? answer : Number(answer), now, write) as never);
      } catch (error) {
        reject(error);
      }
    });
  }

  private readReplicas(group: string, now: number, answer: unknown): ReplicatedWrite | undefined {
    if (Array.isArray(answer)) {
      return { key: String(answer[0]), replication: replicationOf(String(answer[1])) };
    }
    if (answer !== undefined) this.aloneAt.set(group, now);
    return undefined;
  }
}
