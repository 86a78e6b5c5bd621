import type { Operator } from '../core/operator/operator.js';
import { plainReport } from '../core/operator/plain-report.js';
import type { RecordReport } from '../core/operator/report.js';
import { sentenceOf } from '../core/operator/resolution.js';
import type { Preview } from '../core/operator/settlement.js';
import { BATCH_SIZE } from './protocol.js';
import type { Calls, Change, Row, Target, Verdict } from './protocol.js';

export interface Setting {
  readonly operator: Operator;
  /** Only the app has the `@Resumable()` methods. */
  readonly isInApp: boolean;
  readonly log: (line: string) => void;
}

function rowOf(report: RecordReport): Row {
  const { id, kind, operation, scope, key, state, revision, steps = [] } = report;
  const { unreadable, route, handler, ageMs, error, waitsFor } = report;
  return {
    id,
    kind,
    operation,
    scope,
    key,
    state,
    revision,
    unreadable,
    route,
    handler,
    ageMs,
    waitsFor,
    error: error ?? steps.findLast((step) => step.error)?.error,
    stepsInDoubt: steps.filter((step) => step.state === 'in-doubt').map((step) => step.name),
  };
}

async function preview(setting: Setting, target: Target, change: Change): Promise<Preview> {
  return change === 'resume' && !setting.isInApp
    ? { obstacle: 'Only a console inside the app can run its methods.' }
    : setting.operator.preview(target, change);
}

async function resume(setting: Setting, target: Target): Promise<string | undefined> {
  const foreseen = await preview(setting, target, 'resume');
  return 'obstacle' in foreseen ? foreseen.obstacle : setting.operator.resume({ id: target.id });
}

async function verdictOn(setting: Setting, target: Target, change: Change): Promise<Verdict> {
  try {
    const reason = await (change === 'resume'
      ? resume(setting, target)
      : setting.operator.resolve(target, change));
    return reason === undefined ? { outcome: 'done' } : { outcome: 'refused', reason };
  } catch (error) {
    if (error instanceof TypeError) return { outcome: 'refused', reason: sentenceOf(error) };
    const { code, cause } = Object(error) as { code?: unknown; cause?: unknown };
    return code === 'IDEMPOTENCY_OUTCOME_UNKNOWN'
      ? { outcome: 'unfinished', reason: sentenceOf(cause ?? error) }
      : { outcome: 'unconfirmed', reason: sentenceOf(error) };
  }
}

/** Leaves out the values, which may be personal data. */
function summaryOf(change: Change): object {
  if (change === 'resume') return { action: change };
  const action = 'free' in change ? 'free' : 'erase' in change ? 'erase' : 'resolve';
  const { step, status } = change as { step?: string; status?: number };
  return { action, step, status };
}

async function apply(setting: Setting, target: Target, change: Change): Promise<Verdict> {
  const verdict = await verdictOn(setting, target, change);
  const { outcome } = verdict;
  if (outcome !== 'refused') {
    const fields = { id: target.id, ...summaryOf(change), outcome };
    setting.log(`A change in the console: ${JSON.stringify(fields)}`);
  }
  return verdict;
}

function checked(targets: Target[]): Target[] {
  if (!Array.isArray(targets) || targets.length > BATCH_SIZE) {
    throw new TypeError(`A change takes a list of up to ${BATCH_SIZE} records.`);
  }
  // By id alone, so that the log names the record that was changed.
  return targets.map(({ id, kind, revision }) => ({ id, kind, revision }));
}

/** What the page can ask for. The operator core checks the input. */
export function callsOf(setting: Setting): Calls {
  const { operator, isInApp } = setting;
  return {
    stats: ({ fresh }) => operator.stats({ fresh }),
    async list({ filter, limit, cursor }) {
      const page = await operator.listUnknown({ ...filter, limit, cursor });
      return { rows: page.records.map(rowOf), cursor: page.cursor };
    },
    search: async ({ text }) => (await operator.search(text)).map(rowOf),
    async find(ref) {
      const report = await operator.inspect(ref);
      return report ? [rowOf(report)] : [];
    },
    async inspect({ id, labels }) {
      const report = await operator.inspect({ id });
      return { record: report && plainReport(report, labels), isInApp };
    },
    preview: ({ targets, change }) =>
      Promise.all(checked(targets).map((target) => preview(setting, target, change))),
    apply: ({ targets, change }) =>
      Promise.all(checked(targets).map((target) => apply(setting, target, change))),
  };
}
