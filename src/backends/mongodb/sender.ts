import type { Call as CallOf } from '../shared/batch-queue.js';
import { refuse } from '../shared/waiting-calls.js';
import type { Request } from './change.js';
import type { Updated } from './commands.js';
import { wroteNothing } from './errors.js';
import type { Records } from './records.js';

export interface Call extends CallOf<Request> {
  mayHaveWritten?: boolean;
  /** Set once the statement for the plain case has been tried. */
  isUnusual?: boolean;
  /** Why a claim could not be written. It can still find another attempt's record. */
  writeError?: unknown;
  /** The last part of a content that could not be loaded. */
  missedPart?: string | null;
}

export interface Outlet {
  /** Takes a call that must be sent again, at once or after a pause. */
  retry(call: Call, afterPause: boolean): void;
  /** Hears of every command that has failed. */
  noteFailure(error: unknown): void;
}

/** Sends commands for calls, and keeps track of which of them may have written. */
export class Sender {
  constructor(
    readonly records: Records,
    private readonly outlet: Outlet,
  ) {}

  /** Rejects the calls if the task fails. */
  async attempt(calls: Call[], task: () => Promise<void>): Promise<void> {
    try {
      if (calls.length > 0) await task();
    } catch (error) {
      this.outlet.noteFailure(error);
      for (const call of calls) refuse(call, error);
    }
  }

  /** Sends a write. Unless its error rules that out, the calls may have written from then on. */
  async writing<T>(calls: Call[], sent: Promise<T>): Promise<T> {
    let mayHaveWritten = true;
    try {
      return await sent;
    } catch (error) {
      mayHaveWritten = !wroteNothing(error);
      throw error;
    } finally {
      for (const call of calls) call.mayHaveWritten ||= mayHaveWritten;
    }
  }

  update(calls: Call[], statements: object[]): Promise<Updated> {
    const { commands, collection } = this.records;
    return this.writing(calls, commands.update(collection, statements));
  }

  /** Has the call read its record and decide. */
  again(call: Call, afterPause = true): void {
    call.isUnusual = true;
    this.outlet.retry(call, afterPause);
  }

  againAlone(call: Call): void {
    this.outlet.retry({ ...call, goesAlone: true }, true);
  }
}
