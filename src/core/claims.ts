import { NothingWritten } from './backend.js';
import { sleep } from './clock.js';
import { GiveBacks } from './give-backs.js';
import type { Grant } from './grant.js';
import type { Runtime } from './runtime.js';

/**
 * A driver keeps all that it sent to a hung backend, and each such claim must be given back later.
 * Past this many, a claim waits here, and leaves nothing behind if its time runs out.
 */
const MAX_UNANSWERED = 2000;
/** A worker that is refused takes its next job, and without a pause would fail its whole queue. */
const SHUTDOWN_REFUSAL_MS = 1000;

/** Sends claims and takeovers, and answers for each until it is known what became of it. */
export class Claims {
  private room = MAX_UNANSWERED;
  /** The claims that wait for room, by ticket. */
  private readonly line = new Map<number, () => void>();
  private lastTicket = 0;
  private lastAdmitted = 0;
  private readonly giveBacks: GiveBacks;

  constructor(private readonly runtime: Runtime) {
    this.giveBacks = new GiveBacks(runtime, () => this.makeRoom());
  }

  send<T>(grant: Grant, write: () => Promise<T>, isGranted: (answer: T) => boolean): Promise<T> {
    const { runtime } = this;
    const { unsettled } = runtime;
    if (runtime.backend.inProcess) return write();
    if (unsettled.refusesCalls) return this.refuseForShutdown();
    const pause = unsettled.pauseOfCalls;
    if (pause) return pause.then(() => this.send(grant, write, isGranted));

    let sent = this.room > 0 ? write() : undefined;
    const ticket = sent ? 0 : ++this.lastTicket;
    if (sent) this.room--;
    const answer =
      sent ??
      new Promise<void>((admit) => this.line.set(ticket, admit)).then(
        () => (sent = Promise.resolve().then(write)),
      );
    unsettled.add(grant);

    const onAnswer = (answered: T): T => {
      this.makeRoom();
      if (!isGranted(answered)) unsettled.delete(grant);
      return answered;
    };
    return runtime.inTime(answer).then(onAnswer, (error: unknown) => {
      if (!sent) this.line.delete(ticket);
      else if (error instanceof NothingWritten) this.makeRoom();
      else this.giveBacks.add(grant, sent.then(isGranted));
      unsettled.delete(grant);
      throw error;
    });
  }

  stop(): void {
    this.giveBacks.stop();
  }

  private async refuseForShutdown(): Promise<never> {
    await sleep(Math.min(SHUTDOWN_REFUSAL_MS, this.runtime.limits.storeTimeoutMs));
    throw new Error('The app is shutting down.');
  }

  private makeRoom(): void {
    if (this.line.size === 0) {
      this.room++;
      return;
    }
    let admit: (() => void) | undefined;
    while (!admit) admit = this.line.get(++this.lastAdmitted);
    this.line.delete(this.lastAdmitted);
    admit();
  }
}
