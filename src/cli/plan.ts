import { messageOf } from '../core/events.js';
import type { Operator, Resolution } from '../core/operator/operator.js';
import type { IdRef } from '../core/operator/record-ref.js';
import type { RecordReport } from '../core/operator/report.js';
import { RESOLVE } from '../core/operator/resolution.js';
import type { Arguments } from './arguments.js';
import { whyUnreadable } from './record-view.js';

/** All that is kept of a record between its preview and its change. */
export type Target = IdRef & { readonly revision: string };
export interface Refusal {
  readonly id: string;
  readonly reason: string;
}

const SAMPLE_SIZE = 10;
const NOT_HTTP = 'It is no HTTP request. Give --value.';

/** Why the resolution is of the wrong form for the record, in the command's words. */
function misfitOf(report: RecordReport, resolution: Resolution): string | undefined {
  const { kind, steps = [] } = report;
  if ('step' in resolution) {
    const isJudgedElsewhere = report.waitsFor === undefined || report.unreadable !== undefined;
    if (isJudgedElsewhere || steps.some(({ name }) => name === resolution.step)) return undefined;
    const names = steps.map(({ name }) => `'${name}'`).join(', ') || 'none';
    return `It has no step '${resolution.step}'. Its steps: ${names}.`;
  }
  if (kind === 'http') {
    return 'value' in resolution ? 'It is an HTTP request. Give --status and --body.' : undefined;
  }
  return kind && 'status' in resolution ? NOT_HTTP : undefined;
}

/** Only the core can tell what a finished record takes when it was found by its id. */
function asObstacle(error: unknown): { obstacle: string } {
  const [, complaint] = messageOf(error).split(`${RESOLVE}: `);
  if (complaint === undefined) throw error;
  return { obstacle: complaint.includes('takes { value }') ? NOT_HTTP : complaint };
}

/** What somebody else may have decided a moment ago: another operator, a retry or a late owner. */
function whatIsSettled(report: RecordReport, resolution: Resolution): string | undefined {
  const { state, steps = [], waitsFor } = report;
  if ('erase' in resolution) return undefined;
  if ('step' in resolution) {
    const { state: own } = steps.find(({ name }) => name === resolution.step) ?? {};
    return own === 'in-doubt' || own === 'not-kept' ? undefined : `The step is ${own} by now.`;
  }
  if (state === 'finished' || state === 'not-kept') return 'It has finished.';
  const goesOn = waitsFor !== 'operator' && steps.length > 0;
  return goesOn && !steps.some((step) => step.state === 'in-doubt')
    ? 'None of its steps is in doubt, so it can go on by itself.'
    : undefined;
}

/** What a change would do to each of its records. Making it changes nothing. */
export class Plan {
  readonly targets: Target[] = [];
  readonly refusals: Refusal[] = [];
  /** The first few targets, in full. */
  readonly sample: RecordReport[] = [];
  /** How many targets each effect has. */
  readonly effects = new Map<string, number>();
  /** How many targets have a step that took effect. */
  withDoneSteps = 0;

  constructor(
    private readonly operator: Operator,
    readonly resolution: Resolution,
    private readonly args: Arguments,
  ) {}

  async add(reports: readonly RecordReport[]): Promise<void> {
    const verdicts = await Promise.all(reports.map((report) => this.judge(report)));
    for (const [at, verdict] of verdicts.entries()) {
      const report = reports[at]!;
      const { id, kind, revision, steps = [] } = report;
      if ('obstacle' in verdict) {
        this.refusals.push({ id, reason: verdict.obstacle });
        continue;
      }
      if (this.targets.push({ id, kind, revision }) <= SAMPLE_SIZE) this.sample.push(report);
      this.effects.set(verdict.effect, (this.effects.get(verdict.effect) ?? 0) + 1);
      if (steps.some(({ state }) => state === 'done' || state === 'not-kept')) this.withDoneSteps++;
    }
  }

  private async judge(report: RecordReport): ReturnType<Operator['preview']> {
    const { args, resolution } = this;
    const { id, kind, state, revision } = report;
    const pinned = args.text('revision')?.trim();
    if (pinned !== undefined && pinned !== revision) {
      return { obstacle: 'It has changed since that revision. Look at it again with show.' };
    }
    if (state === 'unreadable' && id !== '' && !args.has('unreadable')) {
      return { obstacle: `${whyUnreadable(report)} To change it unread, add --unreadable.` };
    }
    const misfit = misfitOf(report, resolution);
    if (misfit) return { obstacle: misfit };
    const verdict = await this.operator
      .preview({ id, kind, revision }, resolution)
      .catch(asObstacle);
    // A person who is asked sees the record as it is now, and so has a script that pins it.
    const isBlind = args.has('yes') && pinned === undefined && !args.has('replace');
    const settled = isBlind && 'effect' in verdict && whatIsSettled(report, resolution);
    if (!settled) return verdict;
    return { obstacle: `${settled} Look at it with show. To overrule that, add --replace.` };
  }
}
