import { setTimeout as sleep } from 'node:timers/promises';
import { FORMAT_VERSION, type IdempotencyBackend, type StoredRecord } from './backend.js';
import { Chain } from './chain.js';
import { DelayQueue } from './delay-queue.js';
import { Events } from './events.js';
import { Keyring } from './format/keyring.js';
import type { Limits, Policy } from './policy.js';
import {
  decodeResult,
  encodeResult,
  type KeptResult,
  type NOT_KEPT,
  type Result,
} from './format/result.js';
import { RetryQueue } from './retry-queue.js';

const DRAIN_POLL_MS = 10;

export class StoreTimeout extends Error {}

export class UnreadableRecord extends Error {
  constructor(why: string, options?: ErrorOptions) {
    super(`The record cannot be read. ${why}`, options);
  }
}

export function checkVersion({ version }: StoredRecord): void {
  if (version <= FORMAT_VERSION) return;
  throw new UnreadableRecord(
    `It has format ${version}, and this release reads up to ${FORMAT_VERSION}. Upgrade nestjs-idempotency-keys.`,
  );
}

/** What all calls on one backend share, from start-up to shutdown. */
export class Runtime {
  readonly events: Events;
  readonly delays = new DelayQueue();
  readonly retries = new RetryQueue();
  /** The attempts whose last write the backend has not yet answered. */
  readonly unsettled = new Chain<void>();
  private readonly keyring: Keyring;
  private drainEndsAt: number | undefined;

  constructor(
    readonly backend: IdempotencyBackend,
    readonly limits: Limits,
    warn: (message: string) => void,
  ) {
    this.events = new Events(warn);
    this.keyring = new Keyring(limits.encryptionKeys);
  }

  /** Rejects with `StoreTimeout` if a backend call takes too long. The call itself goes on. */
  inTime<T>(call: Promise<T>): Promise<T> {
    if (this.backend.inProcess) return call;
    const { storeTimeoutMs } = this.limits;
    return new Promise((resolve, reject) => {
      const deadline = {
        dueAt: 0,
        due: () => reject(new StoreTimeout(`The backend did not answer in ${storeTimeoutMs} ms.`)),
      };
      const timeout = this.delays.add(deadline, storeTimeoutMs);
      call.then(
        (answer) => {
          timeout.unlink();
          resolve(answer);
        },
        (error: unknown) => {
          timeout.unlink();
          reject(error);
        },
      );
    });
  }

  /** How long a record lives while it is unfinished. */
  keepMs({ ttlMs }: Policy): number {
    return Math.max(ttlMs, this.limits.keepUnknownMs);
  }

  pack(id: string, result: Result, maxBytes: number): Buffer {
    return this.keyring.seal(id, encodeResult(result, maxBytes));
  }

  unpack(id: string, stored: Buffer): KeptResult | typeof NOT_KEPT {
    try {
      return decodeResult(this.keyring.open(id, stored));
    } catch (cause) {
      throw new UnreadableRecord((cause as Error).message, { cause });
    }
  }

  /** Waits for the attempts under way now. All calls together wait `shutdownTimeoutMs` at most. */
  async drain(): Promise<void> {
    if (this.backend.inProcess) return;
    this.drainEndsAt ??= performance.now() + this.limits.shutdownTimeoutMs;
    for (const attempt of this.unsettled.links()) {
      while (attempt.linked && performance.now() < this.drainEndsAt) {
        await sleep(DRAIN_POLL_MS);
      }
    }
  }

  async stop(): Promise<void> {
    await this.drain();
    const unsaved = this.unsettled.links().length;
    if (unsaved > 0 && !this.backend.inProcess) {
      this.events.warn(
        `Shutting down with ${unsaved} attempts unsaved. They will show as unknown.`,
      );
    }
    this.retries.stop();
    this.delays.clear();
    await this.backend.stop?.();
  }
}
