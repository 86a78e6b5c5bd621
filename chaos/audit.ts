import { judgeCheckout } from './audit-checkout.js';
import { judgeLife, type Life } from './audit-processes.js';
import type { Payment } from './clients.js';
import { replyTo, spell, type Effect, type Inspection, type Work } from './protocol.js';
import { Tally } from './tally.js';

export interface Evidence {
  readonly work: Work;
  /** Whether the run gave any cause for a key to end as unknown. */
  readonly allowsUnknown: boolean;
  readonly lives: readonly Life[];
  readonly payments: readonly Pick<Payment, 'key' | 'replies'>[];
  readonly effects: readonly Effect[];
  /** Each key's record when all was over. */
  readonly records: ReadonlyMap<string, Inspection>;
  /** The keys that `listUnknown` gave then. */
  readonly listed: ReadonlySet<string>;
  /** The checkouts whose first step began its work. */
  readonly begun: ReadonlySet<string>;
  /** The checkouts whose late retry got no reply. */
  readonly unanswered: ReadonlySet<string>;
}

export interface Findings {
  readonly endings: Tally;
  /** How many keys or processes broke each rule. */
  readonly violations: Tally;
  /** All that is known of the first one that broke each rule. */
  readonly examples: string[];
}

/** All that is known of one key. */
export interface KeyEvidence extends Inspection {
  readonly key: string;
  readonly effects: readonly Effect[];
  readonly replies: readonly string[];
  readonly isListed: boolean;
  readonly hasBegun: boolean;
  readonly isUnanswered: boolean;
}

export interface Verdict {
  readonly ending: string;
  /** For each rule, whether the key broke it. */
  readonly broken: Record<string, boolean>;
}

/** Holds the ledger, the replies and the records against each other, key by key. */
export function audit(evidence: Evidence): Findings {
  const { work, payments, records, listed, begun, unanswered } = evidence;
  const findings: Findings = { endings: new Tally(), violations: new Tally(), examples: [] };
  const effectsByKey = new Map<string, Effect[]>();
  for (const effect of evidence.effects) {
    effectsByKey.set(effect.key, [...(effectsByKey.get(effect.key) ?? []), effect]);
  }

  function record(broken: Verdict['broken'], known: KeyEvidence | Life): void {
    for (const rule in broken) {
      if (!broken[rule]) continue;
      if (!findings.violations.has(rule))
        findings.examples.push(`${rule}: ${JSON.stringify(known)}`);
      findings.violations.add(rule);
    }
  }

  for (const life of evidence.lives) record(judgeLife(life), life);
  for (const { key, replies } of payments) {
    const known: KeyEvidence = {
      key,
      ...records.get(key)!,
      effects: effectsByKey.get(key) ?? [],
      replies: [...replies],
      isListed: listed.has(key),
      hasBegun: begun.has(key),
      isUnanswered: unanswered.has(key),
    };
    const { ending, broken } =
      work === 'steps' ? judgeCheckout(known) : judgePayment(known, evidence);
    record(broken, known);
    findings.endings.add(ending);
  }
  return findings;
}

function judgePayment(known: KeyEvidence, { work, allowsUnknown }: Evidence): Verdict {
  const { state, saved, replies, isListed } = known;
  const ran = known.effects.map((effect) => spell(replyTo(effect)));
  const broken = {
    'ran twice': ran.length > 1,
    'replies differ': replies.length > 1,
    'reply describes no effect': replies.some((reply) => !ran.includes(reply)),
    'saved reply describes no effect': state === 'finished' && !ran.includes(saved!),
    'record lost': state === 'absent' && ran.length > 0,
    'list of unknown keys is wrong': (state === 'unknown') !== isListed,
    'ended unknown': state === 'unknown' && !allowsUnknown,
    'left unsettled':
      work === 'transaction'
        ? state !== 'finished' || replies.length === 0
        : !['finished', 'absent', 'unknown'].includes(state),
  };
  return { ending: endingOf(state, ran.length > 0), broken };
}

function endingOf(state: Inspection['state'], charged: boolean): string {
  if (state === 'unknown') return charged ? 'unknown and charged' : 'unknown and not charged';
  return state === 'absent' && !charged ? 'never started' : state;
}
