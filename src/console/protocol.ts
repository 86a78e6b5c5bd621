// What the page and the server say to each other. Both are of one release, so this is not public.
import type { RecordFilter } from '../core/operator/listing.js';
import type { Resolution } from '../core/operator/operator.js';
import type { PlainReport } from '../core/operator/plain-report.js';
import type { IdRef, RecordRef } from '../core/operator/record-ref.js';
import type { Preview } from '../core/operator/settlement.js';
import type { Stats } from '../core/operator/stats.js';

/** The page keeps its own origin in this cookie. See `isFromOtherSite`. */
export const ORIGIN_COOKIE = 'idempotency-console-origin';
/** The most records that one call changes, all at once. */
export const BATCH_SIZE = 20;

/** A record as the operator saw it. */
export type Target = IdRef & { revision: string };

/** A record in a list, without the values that may be large. */
export type Row = Omit<PlainReport, 'steps' | 'note' | 'resumable' | 'result' | 'derivedKeys'> & {
  readonly stepsInDoubt: string[];
};

export type Change = Resolution | 'resume';

export type Verdict =
  | { outcome: 'done' }
  /** Nothing was changed. */
  | { outcome: 'refused'; reason: string }
  /** A resumed method ran and failed. */
  | { outcome: 'unfinished'; reason: string }
  /** The store did not answer, and may have taken the change. */
  | { outcome: 'unconfirmed'; reason: string };

export interface Calls {
  stats(input: { fresh: boolean }): Promise<Stats>;
  list(input: {
    filter: RecordFilter;
    limit: number;
    cursor: string | undefined;
  }): Promise<{ rows: Row[]; cursor: string | undefined }>;
  search(input: { text: string }): Promise<Row[]>;
  find(input: RecordRef): Promise<Row[]>;
  inspect(input: {
    id: string;
    labels: string[];
  }): Promise<{ record: PlainReport | undefined; isInApp: boolean }>;
  preview(input: { targets: Target[]; change: Change }): Promise<Preview[]>;
  apply(input: { targets: Target[]; change: Change }): Promise<Verdict[]>;
}
