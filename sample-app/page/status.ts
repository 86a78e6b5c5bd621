import type { Outcome, Pending } from 'nestjs-idempotency-keys/client';
import type { Order } from '../src/resources.js';
import { announce, byId } from './dom.js';
import { shortKey } from './format.js';
import type { Ledger } from './ledger.js';
import { messageFor, NO_STORAGE } from './messages.js';
import { clearTimeline } from './timeline.js';

/** How the order stands on the page: its key, its message and whether it is protected. */
export class Status {
  outcome: Outcome<Order> | undefined;
  taps = 0;
  private readonly protection = byId<HTMLInputElement>('protection');
  /** The last thing that went wrong. Its warning stays for as long as the order is pending. */
  private trouble: Pending | undefined;
  private lastRemark = '';
  private storageFailed = false;

  constructor(readonly ledger: Ledger) {
    ledger.onChange = () => this.tell();
  }

  get isPending(): boolean {
    return this.outcome?.state === 'pending';
  }

  /** Whether waiting longer would not help. */
  get isStuck(): boolean {
    return this.isPending && !!this.trouble && this.trouble.reason !== 'waiting';
  }

  get isProtected(): boolean {
    return this.protection.checked;
  }

  get isUnprotectedOrder(): boolean {
    return !!this.outcome?.request.url.endsWith('/unprotected/orders');
  }

  /** `news` is a call's latest outcome. Returns whether the order's key or state has changed. */
  show(stored: Outcome<Order> | undefined, news: Outcome<Order> | undefined): boolean {
    const before = this.outcome;
    // A receipt that the page waited for is shown even if the storage was cleared meanwhile.
    const isAwaited = this.isPending && news?.state === 'done' && news.key === before?.key;
    const outcome = (this.outcome = stored ?? (isAwaited ? news : undefined));
    const hasChanged = outcome?.key !== before?.key || outcome?.state !== before?.state;
    if (outcome?.key !== before?.key) this.showOtherOrder();
    if (hasChanged) this.lastRemark = '';
    const isTrouble = news?.state === 'pending' && news.code !== 'IDEMPOTENCY_IN_PROGRESS';
    if (isTrouble && news.key === outcome?.key) this.trouble = news;
    this.storageFailed = false;
    this.ledger.follow(outcome?.key, this.isPending);
    this.tell();
    return hasChanged;
  }

  /** Adds a sentence to the message, until the order's state changes. */
  remark(text: string): void {
    this.lastRemark = text;
    this.tell();
  }

  holdNewOrder(): void {
    this.protection.checked = !this.isUnprotectedOrder;
    this.remark('A new order must wait for this one.');
  }

  reportStorageFailure(): void {
    this.storageFailed = !this.isPending;
    this.tell();
  }

  private showOtherOrder(): void {
    this.trouble = undefined;
    byId('key').textContent = this.outcome ? shortKey(this.outcome.key) : 'none yet';
    if (this.outcome) {
      this.protection.checked = !this.isUnprotectedOrder;
    } else {
      this.taps = 0;
      clearTimeline();
    }
  }

  private tell(): void {
    const [tone, text] = this.storageFailed
      ? NO_STORAGE
      : messageFor(this.outcome, this.trouble, this.ledger.ownCharges);
    announce('message', tone, `${text} ${this.lastRemark}`.trim());
  }
}
