import { endOfTurn } from './end-of-turn.js';
import { fingerprintAndSize } from './format/fingerprint.js';

/** With no load only one call in 16 waits, and that one notices when a load has set in. */
const CALLS_WITHOUT_WAIT = 15;
/** The fingerprint of a payload of this size takes a millisecond or more. */
const LARGE_PAYLOAD_BYTES = 256 * 1024;

/** Hands the event loop back at the points where a shared backend's round trip would. */
export class Pacing {
  /** Set after a large payload. Every call waits for it, which keeps them in their order. */
  pause: Promise<void> | undefined;
  private gathered = 0;
  private toLetThrough = 0;

  /** Pauses after a large payload, so that timers and input get a turn before its work starts. */
  fingerprint(payload: unknown, depth?: number): string {
    const { digest, bytes } = fingerprintAndSize(payload, depth);
    if (bytes < LARGE_PAYLOAD_BYTES) return digest;
    // Twice, because the current turn may end before the event loop has served anything else.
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
   * CPU. A request that waited alone gained nothing, so the next few are let through at once.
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
