import { parseRecord, type FinalAnswer, type IntentRecord } from './record.js';
import type { Change } from './storage.js';

/** What is known of one key: its record in storage, and what this program has seen for itself. */
export class Progress {
  /** This program's share of the record's `unanswered`. */
  private unanswered = 0;

  constructor(
    public record: IntentRecord,
    readonly user: string,
    private readonly update: (change: Change) => Promise<void>,
  ) {}

  /** The stored record, or ours if the storage has lost it while pending or could not save its answer. */
  correct(stored: IntentRecord | undefined): IntentRecord | undefined {
    const { key, answer } = this.record;
    if (stored) return stored.key === key && answer ? this.record : stored;
    return this.unanswered > 0 && !answer ? this.record : undefined;
  }

  /** Counts a send before it leaves. Resolves to false if it must not leave. */
  async countSend(): Promise<boolean> {
    const isStored = await this.amend(({ unanswered }) => ({ unanswered: unanswered + 1 }));
    // If the record has left the storage, another tab may have seen it refused and paid under a
    // new key. But no tab refuses it while a send of ours is unanswered, so then we may ask again.
    if (this.record.answer || (!isStored && this.unanswered <= 0)) return false;
    this.unanswered++;
    return true;
  }

  /** Takes back a send that had no effect. If no other is unanswered, `refusal` is final. */
  async discountSend(refusal?: FinalAnswer): Promise<void> {
    this.unanswered--;
    await this.amend(({ unanswered }) => ({
      unanswered: unanswered - 1,
      answer: unanswered === 1 ? refusal : undefined,
    }));
  }

  async finish(answer: FinalAnswer): Promise<void> {
    // If this fails the stored key stays pending, and after a reload gets the answer as a replay.
    await this.amend(() => ({ answer })).catch(() => undefined);
    this.record = { ...this.record, answer };
  }

  /** Called when the intent is cleared, so that a call that is still retrying sends no more. */
  abandon(): void {
    this.unanswered = 0;
  }

  /** Changes the stored record while it is pending. Resolves to whether it is still this key's. */
  private async amend(change: (stored: IntentRecord) => Partial<IntentRecord>): Promise<boolean> {
    let amended: IntentRecord | undefined;
    await this.update((text) => {
      const stored = this.correct(parseRecord(text));
      if (text === undefined || stored?.key !== this.record.key) return text;
      amended = stored.answer ? stored : { ...stored, ...change(stored) };
      return stored.answer ? text : JSON.stringify(amended);
    });
    this.record = amended ?? this.record;
    return amended !== undefined;
  }
}
