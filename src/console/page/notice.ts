import { grouped } from './confirmation.js';
import { banner, fill, h } from './dom.js';
import type { Result } from './plan.js';
import { records } from './words.js';

const PAST = {
  Resume: 'Resumed',
  Resolve: 'Resolved',
  Replace: 'Replaced',
  Free: 'Freed',
  Erase: 'Erased',
};

export type Verb = keyof typeof PAST;

/** Says how the last change went, until the operator goes elsewhere. */
export const notice = h('div', { id: 'notice', role: 'status', tabindex: '-1' });

export function announce(verb: Verb, result: Result, isBulk: boolean, step?: string): void {
  const { done, untried, isConfirmed, failures } = result;
  const part = step === undefined ? '' : `the step '${step}' of `;
  const one = verb === 'Replace' ? 'the saved result' : 'the record';
  const what = isBulk ? records(done) : one;
  const isWhole = failures.size === 0 && untried === 0;
  const failure = isConfirmed ? 'The change failed.' : 'The change was not confirmed.';
  fill(
    notice,
    banner(
      isWhole ? 'good' : done > 0 ? 'warn' : 'bad',
      done > 0 ? `${PAST[verb]} ${part}${what}.` : failure,
      ...grouped(failures, isBulk),
      untried > 0 && h('p', {}, `Stopped before ${records(untried)}.`),
    ),
  );
  notice.focus();
}
