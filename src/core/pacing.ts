import { endOfTurn } from './end-of-turn.js';
import { fingerprintAndSize } from './format/fingerprint.js';

/** So a lone caller pays for one wait in 16, and a load that sets in is noticed within 16 calls. */
const CALLS_WITHOUT_WAIT = 15;
/** Its fingerprint takes a millisecond or more. */
const LARGE_PAYLOAD_BYTES = 256 * 1024;

/** Hands the event loop back at the points where a shared backend's round trip would. */
export class Pacing {
  /** Set after a large payload. Every call waits for it, which keeps them in their order. */
  pause: Promise<void> | undefined;
  private gathered = 0;
  private toLetThrough = 0;

  /** After a large one, lets timers and input through, so that the work does not add to the stall. */
  fingerprint(payload: unknown, depth?: number): string {
    const { digest, bytes } = fingerprintAndSize(payload, depth);
    if (bytes < LARGE_PAYLOAD_BYTES) return digest;
    // The first end may come straight after this step. A whole turn lies between it and the second.
    const pause = endOfTurn()
      .then(endOfTurn)
      .then(() => {
        if (this.pause === pause) this.pause = undefined;
      });
    this.pause = pause;
    return digest;
  }

  /**
   * Holds requests until the end of the turn, because those that take each step together cost less
   * CPU. For one that comes alone the wait is only a cost, so the next few get nothing to wait for.
   */
  gather(): Promise<void> | undefined {
    if (this.toLetThrough > 0) {
      this.toLetThrough--;
      return undefined;
    }
    if (this.gathered++ === 0) void endOfTurn().then(() => this.disperse());
    return endOfTurn();
  }

  private disperse(): void {
    if (this.gathered === 1) this.toLetThrough = CALLS_WITHOUT_WAIT;
    this.gathered = 0;
  }
}
