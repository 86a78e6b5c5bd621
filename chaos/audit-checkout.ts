import type { KeyEvidence, Verdict } from './audit.js';
import { checkoutReply, spell, type StepName } from './protocol.js';

/** The steps that must have had their effect, in the order in which a reply names them. */
const PAID: readonly StepName[] = ['order', 'charge', 'courier'];
const DECLINED: readonly StepName[] = ['order', 'charge', 'undo'];

/** The rules for a checkout in steps, which must end whole and without a person. */
export function judgeCheckout(known: KeyEvidence): Verdict {
  const { key, state, saved, effects, replies } = known;
  const ids = new Map(effects.map(({ step, id }) => [step!, id]));
  const hasBegun = known.hasBegun || effects.length > 0;
  const isDeclined = effects.some(({ declined }) => declined);
  const due = isDeclined ? DECLINED : PAID;
  const allowed = isDeclined ? due : [...due, 'receipt' as const];

  // A receipt that was sent and then skipped is not in the reply.
  const truthful = [due, allowed].map((steps) => {
    const named = Object.fromEntries(steps.map((step) => [step, ids.get(step)]));
    return spell(checkoutReply(isDeclined ? 402 : 201, { key, ...named }));
  });
  const broken = {
    'ran twice': ids.size < effects.length,
    'effect missing': hasBegun && due.some((step) => !ids.has(step)),
    'effect not due': effects.some(({ step }) => !allowed.includes(step!)),
    'replies differ': new Set(saved ? [saved, ...replies] : replies).size > 1,
    'reply describes no effect': replies.some((reply) => !truthful.includes(reply)),
    'saved reply describes no effect': state === 'finished' && !truthful.includes(saved!),
    'record lost': state === 'absent' && hasBegun,
    'late retry unanswered': known.isUnanswered,
    'left unsettled': known.isListed || (state !== 'finished' && state !== 'absent'),
  };

  if (state === 'absent' && !hasBegun) return { ending: 'never started', broken };
  if (state !== 'finished') return { ending: state, broken };
  if (isDeclined) return { ending: 'declined and undone', broken };
  return { ending: ids.has('receipt') ? 'finished' : 'finished without a receipt', broken };
}
