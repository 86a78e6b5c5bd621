import { isUtf8 } from 'node:buffer';
import type { RecordReport } from './report.js';

export type PlainReport = Omit<RecordReport, 'deriveKey' | 'result'> & {
  readonly result?: Readonly<Record<string, unknown>>;
  /** By the name of each step, and by each label that was asked for. */
  readonly derivedKeys: Readonly<Record<string, string>>;
};

function plainOf(value: unknown): unknown {
  if (typeof value === 'bigint') return String(value);
  if (typeof value !== 'object' || value === null) return value;
  if (value instanceof Date) return value.toJSON();
  if (value instanceof Uint8Array) {
    const bytes = Buffer.from(value);
    return isUtf8(bytes) ? bytes.toString() : { base64: bytes.toString('base64') };
  }
  if (Symbol.iterator in value) return Array.from(value as Iterable<unknown>, plainOf);
  return Object.fromEntries(Object.entries(value).map(([name, each]) => [name, plainOf(each)]));
}

/**
 * A report that `JSON.stringify` can print, for people and scripts. Bytes become text or
 * `{ base64 }`, a `BigInt` its digits, and a `Map` or `Set` an array. `resolve` still takes it.
 */
export function plainReport(report: RecordReport, labels: readonly string[] = []): PlainReport {
  const { deriveKey, ...fields } = report;
  const names =
    report.id === '' ? [] : [...(report.steps ?? []).map(({ name }) => name), ...labels];
  const derivedKeys = Object.fromEntries(names.map((name) => [name, deriveKey(name)]));
  return Object.assign(plainOf(fields) as Omit<PlainReport, 'derivedKeys'>, { derivedKeys });
}
