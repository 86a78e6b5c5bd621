export type RecordState = 'running' | 'silent' | 'finished';

export type Verdict = 'conflict' | 'wait' | 'unknown' | 'replay';

const VERDICTS = { running: 'wait', silent: 'unknown', finished: 'replay' } as const;

/** What a request gets when its key has a live record. The payload counts before the state. */
export function verdictOn(state: RecordState, recorded: string, offered: string): Verdict {
  return recorded === offered ? VERDICTS[state] : 'conflict';
}
