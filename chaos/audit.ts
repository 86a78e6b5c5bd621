import type { Payment } from './clients.js';
import { replyTo, spell, type Effect, type Inspection } from './protocol.js';
import { Tally } from './tally.js';

export interface Evidence {
  readonly transaction: boolean;
  readonly payments: readonly Pick<Payment, 'key' | 'replies'>[];
  readonly effects: readonly Effect[];
  /** Each key's record when all was over. */
  readonly records: ReadonlyMap<string, Inspection>;
  /** The keys that `listUnknown` gave then. */
  readonly listed: ReadonlySet<string>;
}

export interface Findings {
  readonly endings: Tally;
  /** How many keys broke each rule. */
  readonly violations: Tally;
  /** All that is known of the first key that broke each rule. */
  readonly examples: string[];
}

/** Holds the ledger, the replies and the records against each other, key by key. */
export function audit({ transaction, payments, effects, records, listed }: Evidence): Findings {
  const findings: Findings = { endings: new Tally(), violations: new Tally(), examples: [] };
  const charges = new Map<string, string[]>();
  for (const effect of effects) {
    charges.set(effect.key, [...(charges.get(effect.key) ?? []), spell(replyTo(effect))]);
  }

  for (const { key, replies: replySet } of payments) {
    const ran = charges.get(key) ?? [];
    const replies = [...replySet];
    const { state, saved } = records.get(key)!;
    const broken = {
      'ran twice': ran.length > 1,
      'replies differ': replies.length > 1,
      'reply describes no effect': replies.some((reply) => !ran.includes(reply)),
      'saved reply describes no effect': state === 'finished' && !ran.includes(saved!),
      'record lost': state === 'absent' && ran.length > 0,
      'list of unknown keys is wrong': (state === 'unknown') !== listed.has(key),
      'left unsettled': transaction
        ? state !== 'finished' || replies.length === 0
        : !['finished', 'absent', 'unknown'].includes(state),
    };
    for (const [rule, isBroken] of Object.entries(broken)) {
      if (!isBroken) continue;
      if (!findings.violations.has(rule)) {
        findings.examples.push(`${rule}: ${JSON.stringify({ key, state, saved, ran, replies })}`);
      }
      findings.violations.add(rule);
    }
    findings.endings.add(endingOf(state, ran.length > 0));
  }
  return findings;
}

function endingOf(state: Inspection['state'], charged: boolean): string {
  if (state === 'unknown') return charged ? 'unknown and charged' : 'unknown and not charged';
  return state === 'absent' && !charged ? 'never started' : state;
}
