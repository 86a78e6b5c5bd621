import type { Claim, IdempotencyBackend } from '../../core/backend.js';

export type State = 'absent' | 'running' | 'lapsed' | 'finished';
export type Write = keyof typeof RULES;
type Rule = Readonly<{ countsOn: State[]; leaves: State; handsOver: boolean }>;
type Calls = Record<Write, () => Promise<boolean>>;

export interface Values extends Pick<Claim, 'leaseMs' | 'ttlMs'> {
  /** The new owner, for a write that hands the record over. */
  readonly next: string;
  readonly text: string;
  readonly result: Buffer;
}

export function writesTo(backend: IdempotencyBackend, { id, owner }: Claim, values: Values): Calls {
  const { next, leaseMs, ttlMs, text, result } = values;
  const replacement = { owner: next, result, ttlMs };
  return {
    renew: () => backend.renew(id, owner, leaseMs),
    endLease: () => backend.renew(id, owner, 0),
    append: () => backend.append(id, owner, next, leaseMs, text),
    takeOver: () => backend.takeOver(id, owner, next, leaseMs),
    finish: () => backend.finish(id, owner, result),
    finishAnew: () => backend.finish(id, owner, result, true),
    resolve: () => backend.resolve(id, { owner, finished: false }, replacement),
    replace: () => backend.resolve(id, { owner, finished: true }, replacement),
    release: () => backend.release(id, owner),
    free: () => backend.resolve(id, { owner, finished: false }),
    freeFinished: () => backend.resolve(id, { owner, finished: true }),
  };
}

function rule(countsOn: State[], leaves: State, owner: 'same' | 'next' = 'same'): Rule {
  return { countsOn, leaves, handsOver: owner === 'next' };
}

/** The states in which the owner's write counts, and what it leaves. In any other it is refused. */
export const RULES = {
  renew: rule(['running', 'lapsed'], 'running'),
  endLease: rule(['running', 'lapsed'], 'lapsed'),
  append: rule(['running', 'lapsed'], 'running', 'next'),
  takeOver: rule(['lapsed'], 'running', 'next'),
  finish: rule(['running', 'lapsed', 'finished'], 'finished'),
  finishAnew: rule(['running', 'lapsed', 'finished'], 'finished'),
  resolve: rule(['lapsed'], 'finished', 'next'),
  replace: rule(['finished'], 'finished', 'next'),
  release: rule(['running', 'lapsed'], 'absent'),
  free: rule(['lapsed'], 'absent'),
  freeFinished: rule(['finished'], 'absent'),
};

export const WRITES = Object.keys(RULES) as Write[];
