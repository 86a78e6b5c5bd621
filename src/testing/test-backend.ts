import { MemoryBackend } from '../backends/memory/memory-backend.js';
import type { OpenTransaction, Transactions } from '../core/backend.js';
import { checkOptions, A_FUNCTION, wholeNumber } from '../core/option-checks.js';
import { SQL_ISOLATIONS } from '../core/transaction-types.js';

/** Has `effect` happen when the transaction commits, and never if it rolls back. */
export type OnCommit = (effect: () => void) => void;

export interface TestBackendOptions {
  /** Makes the `tx` of one transaction, such as a fake client. Default: `{ onCommit }`. */
  tx?: ((onCommit: OnCommit) => unknown) | undefined;
}

/** Keeps records in memory, with fake transactions and a clock that a test can move. */
export class TestBackend extends MemoryBackend {
  readonly transactions: Transactions = {
    // It stands in for any backend.
    isolations: ['snapshot', ...SQL_ISOLATIONS],
    check: () => undefined,
    run: (_isolation, body) => this.transact(body),
  };
  commits = 0;
  rollbacks = 0;
  private readonly makeTx: NonNullable<TestBackendOptions['tx']>;
  private offsetMs = 0;

  constructor(options: TestBackendOptions = {}) {
    super();
    checkOptions('TestBackend', options, { tx: A_FUNCTION });
    this.makeTx = options.tx ?? ((onCommit) => ({ onCommit }));
  }

  /** Moves the clock by which records age, leases run out and records expire. */
  advance(ms: number): void {
    checkOptions(
      'TestBackend.advance()',
      { ms: ms ?? null },
      { ms: wholeNumber('milliseconds', 0) },
    );
    this.offsetMs += ms;
  }

  /** Forgets every record, and sets the counts back. */
  reset(): void {
    this.clear();
    this.commits = this.rollbacks = 0;
  }

  protected override now(): number {
    return super.now() + this.offsetMs;
  }

  private async transact(body: (open: OpenTransaction) => Promise<void>): Promise<void> {
    const effects: (() => void)[] = [];
    let write = (): Promise<boolean> => Promise.resolve(true);
    const stage = async (id: string, owner: string, staged: typeof write): Promise<boolean> => {
      const record = await this.read(id);
      const isOwner = record?.owner === owner && !record.result;
      if (isOwner) write = staged;
      return isOwner;
    };
    try {
      await body({
        tx: this.makeTx((effect) => void effects.push(effect)),
        finish: (id, owner, ...rest) => stage(id, owner, () => this.finish(id, owner, ...rest)),
        append: (id, from, to, text) =>
          stage(id, from, async () => this.handOver(id, from, to, text)),
      });
      if (!(await write())) throw new Error('The record changed hands before the commit.');
    } catch (error) {
      this.rollbacks++;
      throw error;
    }
    this.commits++;
    for (const effect of effects) effect();
  }
}
