import type { Ownership } from './ownership.js';
import type { Result } from './format/result.js';

/** Keeps the backend's transaction open from the start of the work until its result is known. */
export class Transaction {
  /** Resolves on a confirmed commit and rejects otherwise. */
  readonly closed: Promise<void>;
  private decide!: (result: Buffer | undefined) => void;
  private readonly decision = new Promise<Buffer | undefined>((resolve) => (this.decide = resolve));

  /** `work` is called inside the transaction, and a rejection rolls it back. */
  constructor(
    private readonly ownership: Ownership,
    work: () => Promise<unknown>,
  ) {
    const { runtime, policy, id, owner } = ownership;
    const isolation =
      typeof policy.transaction === 'object' ? policy.transaction.isolation : undefined;
    this.closed = runtime.backend.transactions!.run(isolation, async (transaction) => {
      ownership.state.tx = transaction.tx;
      await work();
      const result = await this.decision;
      if (!result) throw new Error('The transaction was rolled back.');
      if (!(await transaction.finish(id, owner, result))) {
        ownership.leaseLost();
        throw new Error('Another attempt took the key over, so the transaction was rolled back.');
      }
    });
  }

  /** False if the commit failed or was not confirmed. */
  async commit(result: Result): Promise<boolean> {
    const { ownership } = this;
    ownership.lease.stop();
    this.decide(ownership.pack(result));
    try {
      await ownership.runtime.inTime(this.closed);
      await ownership.committed(result);
      return true;
    } catch (error) {
      ownership.emit('saveFailed', error);
      // Harmless if the commit did happen: a release leaves a finished record alone.
      await ownership.release();
      return false;
    }
  }

  async rollBack(): Promise<void> {
    this.decide(undefined);
    // Confirmed or not, it can no longer commit. Waiting only lets its locks go first.
    await this.ownership.runtime.inTime(this.closed).catch(() => undefined);
    await this.ownership.release();
  }
}
