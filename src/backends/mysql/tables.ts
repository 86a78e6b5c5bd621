import type { OptionCheck } from '../../core/option-checks.js';
import { identifier } from './sql.js';

export interface Location {
  /** The table of records. A second one has this name and `_parts`. Default: `idempotency_keys`. */
  table?: string | undefined;
}

export const LOCATION_CHECKS: Record<keyof Location, OptionCheck> = {
  table: {
    expected: 'a name of 1 to 58 letters, digits, underscores and hyphens',
    accepts: (name) => typeof name === 'string' && /^[\w-]{1,58}$/.test(name),
  },
};

/** One backend's tables. They are qualified, so a USE on a pooled connection does not move them. */
export class Tables {
  readonly partsName: string;
  readonly records: string;
  readonly parts: string;

  constructor(
    readonly recordsName = 'idempotency_keys',
    readonly database?: string,
  ) {
    const prefix = database ? `${identifier(database)}.` : '';
    this.partsName = `${recordsName}_parts`;
    this.records = prefix + identifier(recordsName);
    this.parts = prefix + identifier(this.partsName);
  }
}
