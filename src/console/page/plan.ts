// A change from its preview to its verdicts, apart from how they are shown.
import { BATCH_SIZE, type Change, type Row, type Target, type Verdict } from '../protocol.js';
import { ask } from './api.js';
import { messageOf, nameOf, number } from './words.js';

export type Subject = Pick<Row, 'id' | 'kind' | 'key' | 'revision'>;
export type Report = (progress: string) => void;

/** The names of records, by the sentence that holds for them. */
export type Groups = Map<string, string[]>;

export interface Plan {
  readonly change: Change;
  /** Only these are changed, and only if each is still at the revision that was previewed. */
  readonly subjects: Subject[];
  readonly effects: Groups;
  readonly warnings: Groups;
  readonly obstacles: Groups;
}

export interface Result {
  done: number;
  untried: number;
  isConfirmed: boolean;
  readonly failures: Groups;
}

const FAILURES: Record<Exclude<Verdict['outcome'], 'done'>, string> = {
  refused: 'Not changed.',
  unfinished: 'The method ran and did not finish.',
  unconfirmed: 'It may have been made, so look before you repeat it.',
};

function add(groups: Groups, sentence: string, subject: Subject): void {
  if (!groups.has(sentence)) groups.set(sentence, []);
  groups.get(sentence)!.push(nameOf(subject));
}

function targetOf({ id, kind, revision }: Subject): Target {
  return { id, kind, revision };
}

export async function planOf(
  all: Subject[],
  change: Change,
  report: Report,
  signal: AbortSignal,
): Promise<Plan> {
  const plan: Plan = {
    change,
    subjects: [],
    effects: new Map(),
    warnings: new Map(),
    obstacles: new Map(),
  };
  for (let at = 0; at < all.length && !signal.aborted; at += BATCH_SIZE) {
    if (at > 0) report(`Checked ${number(at)} of ${number(all.length)}…`);
    const batch = all.slice(at, at + BATCH_SIZE);
    const previews = await ask('preview', { targets: batch.map(targetOf), change });
    for (const [index, preview] of previews.entries()) {
      const subject = batch[index]!;
      if ('obstacle' in preview) add(plan.obstacles, preview.obstacle, subject);
      else {
        add(plan.effects, preview.effect, subject);
        for (const warning of preview.warnings) add(plan.warnings, warning, subject);
        plan.subjects.push(subject);
      }
    }
  }
  return plan;
}

/** Stops after the first batch that the store or the server did not confirm. */
export async function carryOut(
  { subjects, change }: Plan,
  report: Report,
  signal: AbortSignal,
): Promise<Result> {
  const result: Result = {
    done: 0,
    untried: subjects.length,
    isConfirmed: true,
    failures: new Map(),
  };
  for (let at = 0; at < subjects.length && !signal.aborted; at += BATCH_SIZE) {
    if (at > 0) report(`Went through ${number(at)} of ${number(subjects.length)}…`);
    const batch = subjects.slice(at, at + BATCH_SIZE);
    const verdicts = await ask('apply', { targets: batch.map(targetOf), change }).catch(
      (error: unknown) =>
        batch.map((): Verdict => ({ outcome: 'unconfirmed', reason: messageOf(error) })),
    );
    result.untried -= batch.length;
    for (const [index, verdict] of verdicts.entries()) {
      if (verdict.outcome === 'done') result.done++;
      else add(result.failures, `${FAILURES[verdict.outcome]} ${verdict.reason}`, batch[index]!);
    }
    result.isConfirmed = verdicts.every(({ outcome }) => outcome !== 'unconfirmed');
    if (!result.isConfirmed) break;
  }
  return result;
}
