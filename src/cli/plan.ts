import type { Operator, Resolution } from '../core/operator/operator.js';
import type { IdRef } from '../core/operator/record-ref.js';
import type { RecordReport } from '../core/operator/report.js';
import { fieldAskedFor } from '../core/operator/resolution.js';
import type { Preview } from '../core/operator/settlement.js';
import type { Arguments } from './arguments.js';
import { whyUnreadable } from './record-view.js';

/** All that is kept of a record between its preview and its change. */
export type Target = IdRef & { readonly revision: string };
export interface Refusal {
  readonly id: string;
  readonly reason: string;
}

const SAMPLE_SIZE = 10;

function inCommandWords(obstacle: string): string {
  const field = fieldAskedFor(obstacle);
  if (field === 'status') return 'It is an HTTP request. Give --status and --body.';
  return field === 'value' ? 'It is no HTTP request. Give --value.' : obstacle;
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
  /** How many targets each effect and each warning holds for. */
  readonly sentences = new Map<string, number>();

  constructor(
    private readonly operator: Operator,
    readonly resolution: Resolution,
    private readonly args: Arguments,
  ) {}

  async add(reports: readonly RecordReport[]): Promise<void> {
    const verdicts = await Promise.all(reports.map((report) => this.judge(report)));
    for (const [at, verdict] of verdicts.entries()) {
      const report = reports[at]!;
      const { id, kind, revision } = report;
      if ('obstacle' in verdict) {
        this.refusals.push({ id, reason: verdict.obstacle });
        continue;
      }
      if (this.targets.push({ id, kind, revision }) <= SAMPLE_SIZE) this.sample.push(report);
      for (const sentence of [verdict.effect, ...verdict.warnings.map((it) => `Warning: ${it}`)]) {
        this.sentences.set(sentence, (this.sentences.get(sentence) ?? 0) + 1);
      }
    }
  }

  private async judge(report: RecordReport): Promise<Preview> {
    const { args, resolution } = this;
    const { id, kind, state, revision } = report;
    const pinned = args.text('revision')?.trim();
    if (pinned !== undefined && pinned !== revision) {
      return { obstacle: 'It has changed since that revision. Look at it again with show.' };
    }
    if (state === 'unreadable' && id !== '' && !args.has('unreadable')) {
      return { obstacle: `${whyUnreadable(report)} To change it unread, add --unreadable.` };
    }
    const verdict = await this.operator.preview({ id, kind, revision }, resolution);
    if ('obstacle' in verdict) return { obstacle: inCommandWords(verdict.obstacle) };
    // With --yes nobody reads the preview, and only --revision shows that the caller saw this state.
    const isBlind = args.has('yes') && pinned === undefined && !args.has('replace');
    const settled = isBlind && whatIsSettled(report, resolution);
    if (!settled) return verdict;
    return { obstacle: `${settled} Look at it with show. To overrule that, add --replace.` };
  }
}
