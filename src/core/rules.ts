export type RecordState = 'running' | 'finished';

export type Verdict = 'conflict' | 'wait' | 'replay';

const VERDICTS = { running: 'wait', finished: 'replay' } as const;

/** For the synchronous classes: what a call gets when its key has a live record. The payload counts before the state. */
export function verdictOn(state: RecordState, recorded: string, offered: string): Verdict {
  return recorded === offered ? VERDICTS[state] : 'conflict';
}
