import { clock } from './clock.js';
import { nameRecord, type Subject } from './format/identity.js';
import type { Policy } from './policy.js';

/** One arrival of a key, by any way in. */
export class Call {
  readonly id: string;
  readonly label: string;
  readonly startedAt = clock.now();

  constructor(
    readonly subject: Subject,
    readonly policy: Policy,
    readonly fingerprint: string,
    /** The fingerprint that format 1 gave the same call, where that differs. */
    readonly format1Fingerprint?: () => string,
  ) {
    ({ id: this.id, label: this.label } = nameRecord(subject));
  }

  /** The same call, as if it arrived now. */
  again(policy = this.policy): Call {
    return new Call(this.subject, policy, this.fingerprint, this.format1Fingerprint);
  }

  /** The same call under an id that only this caller has, for an alias within one scope. */
  asOwnRecord(): Call {
    const operation = `${this.subject.operation} ${this.fingerprint}`;
    return new Call({ ...this.subject, operation }, this.policy, this.fingerprint);
  }
}
