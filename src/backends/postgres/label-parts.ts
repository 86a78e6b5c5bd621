import type { Names } from './names.js';

// PostgreSQL writes a changed value anew as a whole. So a label grows in its record's row only while
// it is short, and each later append is a row in the table of parts. A NUL, which no label holds,
// then goes before the text in the record's row, so that other records never touch that table.

/** Keeps a row below the size at which PostgreSQL starts to compress it. */
const MAX_GROWN_BYTES = 1500;

export const PARTS_MARK = `decode('00', 'hex')`;

/** An SQL condition, which is NULL for a row without a label. */
export const hasParts = (row: string): string => `substring(${row}.label FOR 1) = ${PARTS_MARK}`;

/** An SQL condition: whether the row's label may grow by `size` bytes. */
export const fitsInRow = (row: string, size: string): string =>
  `octet_length(${row}.label) + ${size} <= ${MAX_GROWN_BYTES}`;

/** What the row's label becomes when `text` is appended. `insertPart` must follow. */
export const grownLabel = (row: string, text: string): string => `CASE
      WHEN ${text} = '' OR ${hasParts(row)} THEN ${row}.label
      WHEN ${fitsInRow(row, `octet_length(${text})`)} THEN ${row}.label || ${text}
      ELSE ${PARTS_MARK} || ${row}.label END`;

/** Stores `text` if the row, as `grownLabel` left it, has not taken it. */
export const insertPart = (names: Names, row: string, text: string): string => `
    IF ${text} <> '' AND ${hasParts(row)} THEN
      INSERT INTO ${names.of('label_parts')} (id, claimed_at, part) VALUES (${row}.id, ${row}.claimed_at, ${text});
    END IF;`;

/** The row's whole label. */
export const wholeLabel = (names: Names, row: string): string => `CASE WHEN ${hasParts(row)}
      THEN substring(${row}.label FROM 2) || ${names.of('join_parts')}(${row}.id, ${row}.claimed_at)
      ELSE ${row}.label END`;

export const createJoinParts = (names: Names): string => `
-- STABLE, so that it sees the parts as they were when its caller read the record.
CREATE OR REPLACE FUNCTION ${names.of('join_parts')}(record_id text, claimed_at_ms bigint)
RETURNS bytea LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT string_agg(part, '' ORDER BY place) FROM ${names.of('label_parts')}
    WHERE id = record_id COLLATE "C" AND claimed_at = claimed_at_ms);
END $$;`;
