import type { OpenTransaction } from './backend.js';
import { clock } from './clock.js';
import { endOfTurn } from './end-of-turn.js';
import { encodeEntry, type Entry } from './format/entry.js';
import { newOwnerToken, residueOf } from './format/owner-token.js';
import type { Grant } from './grant.js';

/** Bounds a record on which attempt after attempt fails with another message. */
const MAX_ERRORS = 100;

/**
 * Adds an attempt's entries to its record. Each append hands the record to a new owner token, so
 * that a repeat adds nothing and a takeover that read the record earlier fails. So appends go one at
 * a time, and each is repeated until the backend has answered it.
 */
export class JournalWriter {
  private unsent = '';
  /** Resolves once the backend has answered every append so far. */
  private queue: Promise<unknown> = Promise.resolve();
  /** The append that waits for its turn, and will take all that is unsent by then. */
  private next: Promise<boolean> | undefined;
  private closed = false;
  /** A failover may bring a lost record back, and later entries would then leave a gap in it. */
  private wasRefused = false;

  constructor(
    private readonly grant: Grant,
    private readonly onLost: () => void,
  ) {}

  /** The entry goes out with the next one that is sent. */
  hold(entry: Entry): void {
    this.unsent += this.lineOf(entry);
    this.grant.journal.apply(entry);
  }

  /** Holds the entry that says why the attempt leaves its record unfinished, if that is news. */
  holdStop(error: string | undefined, needsOperator: boolean): void {
    const { journal, takesRemarks } = this.grant;
    const hasRoom = takesRemarks && journal.stops < MAX_ERRORS;
    const isNewError = hasRoom && error !== undefined && error !== journal.error;
    if (!isNewError && needsOperator === journal.needsOperator) return;
    this.hold({ type: 'stop', error: isNewError ? error : undefined, needsOperator });
  }

  /** The entry goes out at the end of this turn, or sooner together with another. */
  send(entry: Entry): void {
    this.hold(entry);
    void endOfTurn().then(() => this.unsent !== '' && this.flush());
  }

  /** True once the entry is durable, false if the record is lost. Rejects after `storeTimeoutMs`. */
  write(entry: Entry): Promise<boolean> {
    const { deadlines, limits } = this.grant.runtime;
    this.hold(entry);
    // Not `inTime`, which sets no limit in process: a failed append is repeated for days.
    return deadlines.within(limits.storeTimeoutMs, this.flush());
  }

  /**
   * Appends the entry inside a transaction, and resolves to whether that counted. `committed` says
   * later whether the commit was confirmed. The caller applies the entry to the journal if it was.
   */
  writeIn(open: OpenTransaction, entry: Entry, committed: Promise<boolean>): Promise<boolean> {
    const { grant } = this;
    const line = this.lineOf(entry);
    return new Promise((resolve) => {
      void this.inTurn(async () => {
        const to = (grant.nextOwner = this.newOwner());
        const write = async (): Promise<boolean> => open.append(grant.id, grant.owner, to, line);
        resolve(write());
        if (await committed) grant.owner = to;
        // Whether or not the commit happened, this leaves the record with the new token.
        else await this.append('', to);
      });
    });
  }

  /** Sends the held entries ahead of a save, so that a retry has them if the store loses the save. */
  sendRest(): void {
    const text = this.unsent;
    this.unsent = '';
    if (text !== '') void this.inTurn(() => this.append(text, this.newOwner()));
  }

  /** Takes no more appends. Gives what was never sent, and when the owner token will be final. */
  close(): { unsent: () => string; answered: Promise<unknown> } {
    const { unsent, queue } = this;
    this.closed = true;
    this.unsent = '';
    return { unsent: () => (this.wasRefused ? '' : unsent), answered: queue };
  }

  private flush(): Promise<boolean> {
    if (this.closed) return Promise.resolve(false);
    return (this.next ??= this.inTurn(() => {
      const text = this.unsent;
      this.unsent = '';
      this.next = undefined;
      return this.append(text, this.newOwner());
    }));
  }

  private inTurn<T>(write: () => Promise<T>): Promise<T> {
    const answer = this.queue.then(write);
    this.queue = answer;
    return answer;
  }

  private append(text: string, to: string): Promise<boolean> {
    if (this.wasRefused) return Promise.resolve(false);
    const { grant } = this;
    const { runtime, call, id, owner } = grant;
    const heldUntil = clock.now() + call.policy.leaseMs;
    const write = (): Promise<boolean> =>
      runtime.backend.append(id, owner, to, call.policy.leaseMs, text);
    grant.nextOwner = to;
    return new Promise((resolve) => {
      void runtime.persist(call, 'storeUnavailable', write, (counted) => {
        this.wasRefused = !counted;
        if (counted) Object.assign(grant, { owner: to, heldUntil });
        else this.onLost();
        resolve(counted);
      });
    });
  }

  private newOwner(): string {
    const { journal, owner } = this.grant;
    return newOwnerToken(journal.steps.size > 0 ? 'steps' : residueOf(owner));
  }

  private lineOf(entry: Entry): string {
    return encodeEntry(entry, this.grant.id, this.grant.runtime.keyring);
  }
}
