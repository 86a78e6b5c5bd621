import { messageOf } from './events.js';
import { encodeAndCopy } from './format/stored-form.js';
import type { Grant } from './grant.js';
import type { JournalWriter } from './journal-writer.js';
import { isolationOf } from './policy.js';

/** Bounds a record whose work sets notes without end. */
const MAX_ENTRIES = 10_000;

/** Rejects only for a mistake in the call. An outage must not fail work for the sake of a note. */
export async function writeNote(
  grant: Grant,
  writer: JournalWriter,
  value: unknown,
): Promise<void> {
  const { journal, call, runtime } = grant;
  const { transaction, maxResponseBytes } = call.policy;
  const isolation = isolationOf(transaction);
  const isAllowed =
    runtime.backend.transactions?.allowsNotes?.(isolation) ??
    (isolation === undefined || isolation === 'read committed');
  if (transaction && !isAllowed) {
    throw new Error(
      `attempt.note() changes the record, which would fail a transaction that is ${isolation ?? 'open'}. Use a step with that transaction instead.`,
    );
  }
  let text: string;
  try {
    ({ text } = encodeAndCopy(value, runtime.framework.hides));
  } catch (cause) {
    throw new TypeError(`attempt.note(): the value ${messageOf(cause)}.`, { cause });
  }
  if (Buffer.byteLength(text) > maxResponseBytes) {
    throw new RangeError(
      'attempt.note(): the value exceeds maxResponseBytes. Note ids, not documents.',
    );
  }
  // Work that is resumed sets its notes again.
  if (text === journal.note || !grant.takesRemarks) return;
  if (journal.length >= MAX_ENTRIES || !journal.hasRoomFor(text, maxResponseBytes)) return;
  await writer.write({ type: 'note', text }).catch(() => undefined);
}
