import { FORMAT_VERSION, type Claim, type StoredRecord } from '../../core/backend.js';

// Stored format: a record is one string. In every format, its first byte is the version.
//
//   version, `F`, fingerprint, owner's length, owner, result
//   version, `U`, fingerprint, owner's length, owner, keepUntil, claimedAt, leaseEndsAt, ttlMs, label
//
// The four times are big-endian doubles, which sort as bytes. The script has the same layout.
// A lease that was ended early has that time negated, so that no clock that is behind revives it.
// The first release wrote 0 for that.
const FINISHED = 'F'.charCodeAt(0);
const FINGERPRINT_AT = 2;
const OWNER_LENGTH_AT = FINGERPRINT_AT + 43;
const OWNER_AT = OWNER_LENGTH_AT + 1;
export const TIME_BYTES = 8;
const NO_BYTES = Buffer.alloc(0);

/** Where the result, or the times of an unfinished record, begin. */
export const headBytes = (ownerLength: number): number => OWNER_AT + ownerLength;

/** All that comes before the times of a new record. It is ASCII. */
export const unfinishedHead = ({ version, fingerprint, owner }: Claim): string =>
  `${String.fromCharCode(version)}U${fingerprint}${String.fromCharCode(owner.length)}${owner}`;

export const keepUntilOf = (unfinished: Buffer): number =>
  unfinished.readDoubleBE(headBytes(unfinished[OWNER_LENGTH_AT]!));

export function decodeRecord(bytes: Buffer, now: number): StoredRecord {
  const version = bytes[0]!;
  if (version > FORMAT_VERSION) return { version, fingerprint: '', owner: '', result: NO_BYTES };

  const at = headBytes(bytes[OWNER_LENGTH_AT]!);
  const fingerprint = bytes.toString('latin1', FINGERPRINT_AT, OWNER_LENGTH_AT);
  const owner = bytes.toString('latin1', OWNER_AT, at);
  if (bytes[1] === FINISHED) return { version, fingerprint, owner, result: bytes.subarray(at) };
  const ageMs = Math.max(0, now - bytes.readDoubleBE(at + TIME_BYTES));
  const leaseEndsAt = bytes.readDoubleBE(at + 2 * TIME_BYTES);
  const leaseHeld = now < leaseEndsAt;
  const lapsedMs = leaseEndsAt === 0 ? 0 : Math.max(0, now - Math.abs(leaseEndsAt));
  const label = bytes.toString('utf8', at + 4 * TIME_BYTES);
  return { version, fingerprint, owner, ageMs, leaseHeld, lapsedMs, label };
}
