import { NothingWritten } from '../../core/backend.js';
import { messageOf } from '../../core/events.js';

export interface WaitingCall {
  readonly askedAt: number;
  /** Set for a call that keeps or saves work that has begun, such as a renewal. */
  readonly urgent: boolean;
  readonly reject: (error: unknown) => void;
  /** Set for a call that is being repeated, if the server may have carried it out before. */
  readonly mayHaveWritten?: boolean;
}

/** Rejects a call that was not sent, or that the server has undone. */
export function refuse(call: WaitingCall, cause: unknown): void {
  call.reject(call.mayHaveWritten ? cause : new NothingWritten(messageOf(cause), { cause }));
}

/** About a second of a healthy server's work. A refused call has changed nothing. */
const MAX_ORDINARY = 20_000;
/** Higher, because every attempt that is running may renew its lease at the same moment. */
const MAX_URGENT = 100_000;

/**
 * The calls that a backend has not sent yet. Urgent ones go first, and each kind has a bound of its
 * own, so that new claims can neither delay a renewal nor take its room.
 */
export class WaitingCalls<Call extends WaitingCall> {
  private readonly urgent = new Set<Call>();
  private readonly ordinary = new Set<Call>();

  constructor(private readonly server: string) {}

  get size(): number {
    return this.urgent.size + this.ordinary.size;
  }

  /** Refuses the call if there is no room for it. */
  add(call: Call): void {
    const calls = call.urgent ? this.urgent : this.ordinary;
    if (calls.size < (call.urgent ? MAX_URGENT : MAX_ORDINARY)) calls.add(call);
    else refuse(call, new Error(`${calls.size} calls are waiting for ${this.server} already.`));
  }

  get firstUrgent(): Call | undefined {
    return this.urgent.values().next().value;
  }

  /** Removes calls in their order, up to the first that `accepts` does not want. */
  takeWhile(accepts: (call: Call) => boolean): void {
    for (const calls of [this.urgent, this.ordinary]) {
      for (const call of calls) {
        if (!accepts(call)) return;
        calls.delete(call);
      }
    }
  }

  refuseAskedBy(time: number, error: () => unknown): void {
    for (const calls of [this.urgent, this.ordinary]) {
      for (const call of calls) {
        if (call.askedAt <= time && calls.delete(call)) refuse(call, error());
      }
    }
  }
}
