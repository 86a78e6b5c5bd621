import type { PlainReport } from '../core/operator/plain-report.js';
import type { RecordReport, StepReport } from '../core/operator/report.js';
import { KEY_REMEDY, lacksKey } from './encryption-keys.js';
import { Table } from './table.js';
import { age, printable, shorten } from './text.js';

type Report = RecordReport | PlainReport;

export const HEADING = ['ID', 'STATE', 'AGE', 'WAITS FOR', 'HANDLER', 'SCOPE', 'KEY', 'WHY'];
const MAX_CELL = 48;

export function whyUnreadable(report: Report): string | undefined {
  return lacksKey(report)
    ? `It is sealed with a key that is missing. ${KEY_REMEDY}`
    : report.unreadable;
}

function whyListed(report: Report): string {
  if (report.unreadable) return lacksKey(report) ? 'sealed with a missing key' : report.unreadable;
  const step = report.steps?.find(({ state }) => state === 'in-doubt');
  if (!step) return report.error ?? '';
  return `step ${step.name}: ${step.error ?? report.error ?? 'in doubt'}`;
}

export function rowOf(report: Report): string[] {
  const { id, state, ageMs, waitsFor, handler, scope, key } = report;
  const cells = [id, state, ageMs === undefined ? '' : age(ageMs), waitsFor, handler, scope, key];
  return [...cells, whyListed(report)].map((cell) => shorten(printable(cell || '-'), MAX_CELL));
}

const json = (value: unknown): string | undefined => JSON.stringify(value);

function outcomeOf({ state, value, status, body, error }: StepReport): string {
  if (state === 'done') return json(value) ?? '';
  return state === 'declined' ? `${status} ${json(body)}` : (error ?? '');
}

function resultFields({ result = {} }: PlainReport): [string, string | undefined][] {
  const { status, headers = {}, body } = result;
  return [
    ['Status', json(status)],
    ...Object.entries(headers as Record<string, string | string[]>).map(
      ([name, value]): [string, string] => ['Header', `${name}: ${String(value)}`],
    ),
    ['Body', typeof body === 'string' ? body : json(body)],
    ['Value', json(result.value)],
    ['Saved error', json(result.error)],
  ];
}

/** All that is known of a record. */
export function detailsOf(report: PlainReport): string[] {
  const { ageMs, resumable, steps = [], derivedKeys } = report;
  const fields = [
    ['Id', report.id],
    ['State', report.state],
    ['Unreadable', whyUnreadable(report)],
    ['Waits for', report.waitsFor],
    ['Age', ageMs === undefined ? undefined : age(ageMs)],
    ['Kind', report.kind],
    ['Handler', report.handler],
    ['Route', report.route === report.handler ? undefined : report.route],
    ['Operation', report.operation],
    ['Scope', report.scope],
    ['Key', report.key],
    ['Error', report.error],
    ['Note', json(report.note)],
    ['Resumable', resumable && `${resumable.name} ${json(resumable.args)}`],
    ...resultFields(report),
    ['Revision', report.revision],
    ...Object.entries(derivedKeys)
      .filter(([label]) => !steps.some(({ name }) => name === label))
      .map(([label, key]) => ['Derived key', `${key}  ${label}`]),
  ];
  const lines = new Table().format(fields.filter((field): field is string[] => Boolean(field[1])));
  if (steps.length === 0) return lines;
  const rows = steps.map((step) => [
    step.name,
    step.state,
    derivedKeys[step.name]!,
    outcomeOf(step),
  ]);
  return [...lines, '', ...new Table(['STEP', 'STATE', 'DERIVED KEY', 'OUTCOME']).format(rows)];
}
