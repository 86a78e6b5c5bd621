import type {
  BackendContext,
  Claim,
  IdempotencyBackend,
  LapsedPage,
  Replacement,
  Revision,
  StoredRecord,
} from '../../core/backend.js';
import { clock, type Timer } from '../../core/clock.js';
import { messageOf } from '../../core/events.js';
import { A_BOOLEAN, timerMs, type OptionCheck } from '../../core/option-checks.js';
import { placeOf } from './cursor.js';
import type { Answer, Operation } from './operations.js';

export interface DatabaseOptions {
  /** With `false`, start-up creates nothing, and only checks what is there. Default: `true`. */
  migrate?: boolean | undefined;
  /** The pause between two clean-ups of expired records. Default: one minute. */
  cleanupIntervalMs?: number | undefined;
}

export const DATABASE_CHECKS: Record<keyof DatabaseOptions, OptionCheck> = {
  migrate: A_BOOLEAN,
  cleanupIntervalMs: timerMs(1),
};

/** Tens of milliseconds of work, so that nothing stays locked for long. */
const CLEANUP_BATCH = 1000;
const MAX_PAGE = 1000;

/**
 * What the backends on a database have in common: each method becomes an operation, start-up
 * prepares the schema, and expired records are deleted in the background.
 */
export abstract class DatabaseBackend implements IdempotencyBackend {
  /** Set from `start` until `stop`. */
  private nextCleanUp: Timer | undefined;
  private cleaning: Promise<void> | undefined;

  constructor(private readonly database: DatabaseOptions) {}

  /** Resolves to the operation's `Answer`. */
  protected abstract perform(operation: Operation): Promise<unknown>;

  /** Checks the database and, with `migrate`, creates what is missing. */
  protected abstract prepare(migrate: boolean, context: BackendContext): Promise<void>;

  /** The one part of `start` that the command needs, which must neither migrate nor clean up. */
  abstract useTimeout(storeTimeoutMs: number): void;

  async start(context: BackendContext): Promise<void> {
    this.useTimeout(context.storeTimeoutMs);
    await this.prepare(this.database.migrate ?? true, context);
    if (!this.nextCleanUp) this.scheduleCleanUp(context.warn);
  }

  async stop(): Promise<void> {
    clock.cancel(this.nextCleanUp);
    this.nextCleanUp = undefined;
    await this.cleaning;
  }

  claim(claim: Claim): Promise<StoredRecord | undefined> {
    return this.ask({ action: 'claim', ...claim });
  }

  read(id: string): Promise<StoredRecord | undefined> {
    return this.ask({ action: 'read', id });
  }

  renew(id: string, owner: string, leaseMs: number): Promise<boolean> {
    return this.ask({ action: 'renew', id, owner, leaseMs });
  }

  append(id: string, from: string, to: string, leaseMs: number, text: string): Promise<boolean> {
    return this.ask({ action: 'append', id, owner: from, newOwner: to, leaseMs, text });
  }

  finish(id: string, owner: string, result: Buffer, restartTtl = false): Promise<boolean> {
    return this.ask({ action: 'finish', id, owner, result, restartTtl });
  }

  release(id: string, owner: string): Promise<boolean> {
    return this.ask({ action: 'release', id, owner });
  }

  takeOver(id: string, from: string, to: string, leaseMs: number): Promise<boolean> {
    return this.ask({ action: 'takeOver', id, owner: from, newOwner: to, leaseMs });
  }

  resolve(id: string, { owner, finished }: Revision, replacement?: Replacement): Promise<boolean> {
    return this.ask({ action: 'resolve', id, owner, finished, replacement });
  }

  async listLapsed(limit: number, cursor?: string): Promise<LapsedPage> {
    return this.ask({ action: 'list', after: placeOf(cursor), limit: Math.min(limit, MAX_PAGE) });
  }

  private ask<Given extends Operation>(operation: Given): Promise<Answer<Given['action']>> {
    return this.perform(operation) as Promise<Answer<Given['action']>>;
  }

  private scheduleCleanUp(warn: BackendContext['warn']): void {
    const cleanUp = (): void => {
      this.cleaning ??= this.sweep(0, warn).finally(() => (this.cleaning = undefined));
      this.scheduleCleanUp(warn);
    };
    this.nextCleanUp = clock.after(this.database.cleanupIntervalMs ?? 60_000, cleanUp).unref();
  }

  private async sweep(fromMs: number, warn: BackendContext['warn']): Promise<void> {
    try {
      const swept = await this.ask({ action: 'sweep', fromMs, limit: CLEANUP_BATCH });
      if (swept.deleted >= CLEANUP_BATCH && this.nextCleanUp)
        await this.sweep(swept.reachedMs, warn);
    } catch (error) {
      warn(`Could not delete expired records: ${JSON.stringify(messageOf(error))}`);
    }
  }
}
