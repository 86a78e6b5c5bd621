import { isEncryptionKey, KEY_MISSING } from '../core/format/keyring.js';
import type { Operator } from '../core/operator/operator.js';
import type { RecordReport } from '../core/operator/report.js';
import { badUsage } from './failure.js';
import { warn } from './terminal.js';

/** Holds the app's `encryptionKeys`. As an option, they would show in the list of processes. */
export const KEYS_VARIABLE = 'IDEMPOTENCY_KEYS';
export const KEY_REMEDY = `Set ${KEYS_VARIABLE} to the app's encryptionKeys, with commas between them.`;

export function encryptionKeys(): string[] {
  const keys = (process.env[KEYS_VARIABLE] ?? '').split(/[\s,]+/).filter(Boolean);
  const wrongAt = keys.findIndex((key) => !isEncryptionKey(key));
  if (wrongAt === -1) return keys;
  return badUsage(
    `Key ${wrongAt + 1} of ${KEYS_VARIABLE} is not 32 bytes of base64. Give the app's encryptionKeys, with commas between them.`,
  );
}

export function lacksKey({ unreadable }: Pick<RecordReport, 'unreadable'>): boolean {
  return unreadable?.includes(KEY_MISSING) ?? false;
}

/** A record that does not open counts as waiting for an operator, whatever it really waits for. */
export async function warnOfMissingKey(operator: Operator): Promise<void> {
  const sample = await operator.listUnknown({ waitsFor: 'operator' });
  if (!sample.records.some(lacksKey)) return;
  await warn(
    `Records that are sealed with a missing key count as waiting for an operator. ${KEY_REMEDY}`,
  );
}
