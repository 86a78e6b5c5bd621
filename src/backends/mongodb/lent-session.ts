import type { ClientSession } from 'mongodb';

export const ENDED_BY_WORK =
  'The work ended its transaction itself. Do not commit, abort or end attempt.tx: it commits together with the result.';
const TOO_LATE = 'The transaction of attempt.tx has ended. Await everything that uses it.';

/**
 * The session as the work gets it. A driver runs a query outside any transaction once the session's
 * own has ended, so this one can be taken back at once, and cannot end the transaction.
 */
export class LentSession {
  readonly tx: ClientSession;
  wasEndedByWork = false;
  private isTakenBack = false;
  private hasCommitted = false;

  constructor(session: ClientSession) {
    const end = async (): Promise<void> => {
      this.wasEndedByWork ||= !this.isTakenBack;
      this.takeBack();
    };
    const commit = async (): Promise<never> => {
      await end();
      throw this.refusal();
    };
    const serverSession = (): unknown => {
      if (this.isTakenBack) throw this.refusal();
      return session.serverSession;
    };
    this.tx = Object.create(session, {
      commitTransaction: { value: commit },
      abortTransaction: { value: end },
      endSession: { value: end },
      // The driver asks for this as it sends each command.
      serverSession: { get: serverSession },
      // Mongoose saves a document without its session once that has ended, which is wrong after a rollback.
      hasEnded: { get: () => this.hasCommitted },
      startTransaction: { value: (): void => nest() },
    }) as ClientSession;
  }

  takeBack(): void {
    this.isTakenBack = true;
  }

  noteCommit(): void {
    this.hasCommitted = true;
  }

  private refusal(): Error {
    return new Error(this.wasEndedByWork ? ENDED_BY_WORK : TOO_LATE);
  }
}

function nest(): never {
  throw new Error(
    'attempt.tx is in a transaction already, and MongoDB cannot nest them. Pass it to each query as the session.',
  );
}
