import { oncePerTurn } from '../../core/end-of-turn.js';
import type { Connection } from './connection.js';
import { bytesOf, CLAIM, encodeSteps, SCRIPT, SCRIPT_SHA, type Step } from './script.js';

/** Small enough that Redis works on one batch while the app fills the next, and never blocks long. */
const BATCH_STEPS = 64;
const BATCH_BYTES = 256 * 1024;

/** Turns the script's answer, and the server's time when it gave it, into the caller's. */
export type Reader<T> = (answer: Buffer | number, now: number) => T | Promise<T>;

interface Waiting {
  readonly step: Step;
  readonly bytes: number;
  readonly read: Reader<unknown>;
  readonly resolve: (value: never) => void;
  readonly reject: (error: unknown) => void;
}

interface Batch {
  readonly waiting: Waiting[];
  bytes: number;
}

function failedWith(error: unknown, code: string): boolean {
  return String((error as Error | undefined)?.message).includes(code);
}

/** Sends the steps of one turn of the event loop together: in a Cluster, one script for each slot. */
export class StepQueue {
  private readonly batches = new Map<string, Batch>();
  private bySlot: boolean;
  private readonly flushSoon = oncePerTurn(() => {
    for (const batch of this.batches.values()) void this.send(batch);
    this.batches.clear();
  });

  constructor(private readonly connection: Connection) {
    this.bySlot = connection.isCluster;
  }

  run<T>(step: Step, read: Reader<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      this.add({ step, bytes: bytesOf(step), read, resolve, reject });
    });
  }

  private add(waiting: Waiting): void {
    const group = this.bySlot ? waiting.step.index : '';
    let batch = this.batches.get(group);
    if (!batch) this.batches.set(group, (batch = { waiting: [], bytes: 0 }));
    batch.bytes += waiting.bytes;
    if (batch.waiting.push(waiting) === BATCH_STEPS || batch.bytes >= BATCH_BYTES) {
      this.batches.delete(group);
      void this.send(batch);
    } else this.flushSoon();
  }

  private async send({ waiting, bytes }: Batch): Promise<void> {
    const { connection } = this;
    // Claims first: see what the script says about a full server.
    waiting.sort((a, b) => Number(b.step.code === CLAIM) - Number(a.step.code === CLAIM));
    let answers: unknown[];
    try {
      const steps = waiting.map(({ step }) => step);
      const [keys, input] = encodeSteps(steps, bytes);
      answers = (await connection.evalSha(SCRIPT_SHA, keys, input).catch((error: unknown) => {
        if (failedWith(error, 'NOSCRIPT')) return connection.eval(SCRIPT, keys, input);
        throw error;
      })) as unknown[];
    } catch (error) {
      // A plain client may talk to a sharded server, which says so before it runs anything.
      const mixed = waiting.some(({ step }) => step.index !== waiting[0]!.step.index);
      const sharded = mixed && failedWith(error, 'CROSSSLOT');
      this.bySlot ||= sharded;
      for (const each of waiting) {
        if (sharded) this.add(each);
        else each.reject(error);
      }
      return;
    }

    const now = Number(answers[0]);
    waiting.forEach(({ read, resolve, reject }, at) => {
      const answer = answers[at + 1];
      try {
        if (Array.isArray(answer)) throw new Error(`Redis refused: ${String(answer[0])}`);
        // ioredis can be set to give numbers as text.
        resolve(read(Buffer.isBuffer(answer) ? answer : Number(answer), now) as never);
      } catch (error) {
        reject(error);
      }
    });
  }
}
