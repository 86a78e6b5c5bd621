import type { OptionCheck } from '../../core/option-checks.js';

export interface Location {
  /** Made if it is missing. Default: `public`. */
  schema?: string | undefined;
  /** The table of records. Its name also starts that of every other object. Default: `idempotency_keys`. */
  table?: string | undefined;
}

/** PostgreSQL silently cuts a longer name. */
const MAX_NAME_BYTES = 63;
const MAX_SUFFIX_BYTES = 13;

/** A dollar sign could end the quoting of a function's body. */
function nameOfUpTo(bytes: number): OptionCheck {
  return {
    expected: `a name of 1 to ${bytes} bytes without $ or control characters`,
    accepts: (value) =>
      typeof value === 'string' &&
      /^[^$\p{Cc}]+$/u.test(value) &&
      Buffer.byteLength(value) <= bytes,
  };
}

export const LOCATION_CHECKS = {
  schema: nameOfUpTo(MAX_NAME_BYTES),
  table: nameOfUpTo(MAX_NAME_BYTES - MAX_SUFFIX_BYTES),
};

export function identifier(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}

export function literal(text: string): string {
  return `E'${text.replaceAll(/['\\]/g, '$&$&')}'`;
}

/** The names of one backend's database objects. They are qualified, so no search_path moves them. */
export class Names {
  readonly schema: string;
  readonly table: string;

  constructor({ schema = 'public', table = 'idempotency_keys' }: Location) {
    this.schema = schema;
    this.table = table;
  }

  get records(): string {
    return `${identifier(this.schema)}.${identifier(this.table)}`;
  }

  local(suffix: string): string {
    return identifier(`${this.table}_${suffix}`);
  }

  of(suffix: string): string {
    return `${identifier(this.schema)}.${this.local(suffix)}`;
  }
}
