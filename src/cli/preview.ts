import { isUtf8 } from 'node:buffer';
import type { Resolution } from '../core/operator/operator.js';
import { plainReport } from '../core/operator/plain-report.js';
import { encryptionKeys, KEYS_VARIABLE } from './encryption-keys.js';
import type { Plan } from './plan.js';
import { detailsOf, HEADING, rowOf } from './record-view.js';
import { Table } from './table.js';
import { records, shorten } from './text.js';

const MAX_LINE = 500;
const MAX_REASONS = 5;

function bodyText(body: unknown): string {
  if (!Buffer.isBuffer(body)) return JSON.stringify(body);
  return isUtf8(body) ? body.toString() : `${body.length} bytes`;
}

function outcomeLines(resolution: Resolution): string[] {
  if ('free' in resolution || 'erase' in resolution) return [];
  const rows: string[][] = [];
  if ('value' in resolution) rows.push(['New value', JSON.stringify(resolution.value)]);
  else {
    const { status, body } = resolution;
    const headers = Object.entries(('headers' in resolution && resolution.headers) || {});
    rows.push(
      ['New status', String(status)],
      ...headers.map(([name, value]) => ['New header', `${name}: ${String(value)}`]),
      ['New body', body === undefined ? '(none)' : bodyText(body)],
    );
  }
  // A record with nothing sealed in it does not tell which keys the app has.
  const sealing =
    encryptionKeys().length > 0
      ? `with the first key of ${KEYS_VARIABLE}, which the app must have`
      : `no, as ${KEYS_VARIABLE} is not set`;
  return [...new Table().format([...rows, ['Sealed', sealing]]), ''];
}

function targetLines({ targets, sample }: Plan): string[] {
  if (targets.length === 1) return detailsOf(plainReport(sample[0]!));
  const more = targets.length - sample.length;
  const rows = new Table(HEADING).format(sample.map(rowOf));
  return more > 0 ? [...rows, `and ${more} more`] : rows;
}

function effectLines({ targets, sentences, refusals }: Plan): string[] {
  const lines = Array.from(sentences, ([sentence, count]) =>
    targets.length === 1 ? sentence : `For ${records(count)}: ${sentence}`,
  );
  const reasons = new Map<string, number>();
  for (const { reason } of refusals) reasons.set(reason, (reasons.get(reason) ?? 0) + 1);
  for (const [reason, count] of Array.from(reasons).slice(0, MAX_REASONS)) {
    lines.push(`Leaving out ${records(count)}: ${reason}`);
  }
  return lines;
}

/** What the operator reads before saying yes. */
export function previewOf(plan: Plan, place: string): string[] {
  const lines = [`In ${place}:`, '', ...targetLines(plan), '', ...outcomeLines(plan.resolution)];
  return [...lines.map((line) => shorten(line, MAX_LINE)), ...effectLines(plan)];
}
