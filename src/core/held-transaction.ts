import type { OpenTransaction } from './backend.js';
import type { Grant } from './grant.js';
import { isolationOf, type Policy } from './policy.js';

/** A transaction's one write on its record. False if the record is no longer the attempt's. */
export type Save = (open: OpenTransaction) => Promise<boolean>;

/**
 * A backend's transaction ends with its callback. This holds it open past the work, until the
 * attempt knows whether to commit: `run` the work once, and then `close`.
 */
export class HeldTransaction {
  hasBegun = false;
  /** Resolves only for a confirmed commit. */
  private closed!: Promise<void>;
  private decide!: (save: Save | undefined) => void;
  private readonly decision = new Promise<Save | undefined>((resolve) => (this.decide = resolve));

  constructor(
    private readonly grant: Grant,
    private readonly option: Policy['transaction'] | undefined,
  ) {}

  /** Settles as the work does, and work that throws is rolled back. Rejects if it cannot begin. */
  run<T>(work: (tx: unknown) => Promise<T>): Promise<T> {
    const { transactions } = this.grant.runtime.backend;
    return new Promise((resolve, reject) => {
      // The work starts inside the callback, where a library may have set its async context.
      this.closed = transactions!.run(isolationOf(this.option), async (open) => {
        this.hasBegun = true;
        const working = work(open.tx);
        resolve(working);
        await working;
        await this.saveAsDecided(open);
      });
      this.closed.catch(reject);
    });
  }

  /** Commits with `save`, and rolls back without. Rejects unless a commit is confirmed in time. */
  close(save?: Save): Promise<void> {
    this.decide(save);
    return this.grant.runtime.inTime(this.closed);
  }

  private async saveAsDecided(open: OpenTransaction): Promise<void> {
    const save = await this.decision;
    if (!save) throw new Error('The transaction was rolled back.');
    if (await save(open)) return;
    throw new Error('Another attempt took the key over, so the transaction was rolled back.');
  }
}
