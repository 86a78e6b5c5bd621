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
const NAME = /^[^$\p{Cc}]+$/u;

const nameOfUpTo = (bytes: number): OptionCheck => ({
  expected: `a name of 1 to ${bytes} bytes without $ or control characters`,
  accepts: (name) =>
    typeof name === 'string' && NAME.test(name) && Buffer.byteLength(name) <= bytes,
});

export const LOCATION_CHECKS = {
  schema: nameOfUpTo(MAX_NAME_BYTES),
  table: nameOfUpTo(MAX_NAME_BYTES - MAX_SUFFIX_BYTES),
};

export const identifier = (name: string): string => `"${name.replaceAll('"', '""')}"`;
export const literal = (text: string): string => `E'${text.replaceAll(/['\\]/g, '$&$&')}'`;

/** The names of one backend's database objects. They are qualified, so no search_path moves them. */
export class Names {
  readonly records: string;

  constructor(
    readonly schema = 'public',
    readonly table = 'idempotency_keys',
  ) {
    this.records = `${identifier(schema)}.${identifier(table)}`;
  }

  of(suffix: string): string {
    return `${identifier(this.schema)}.${identifier(`${this.table}_${suffix}`)}`;
  }

  /** SQL for the oid of a relation in the schema, or NULL. Unlike a cast, it needs no right. */
  oidOf(relation: string): string {
    return `(SELECT pg_class.oid FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE nspname = ${literal(this.schema)} AND relname = ${literal(relation)})`;
  }
}
