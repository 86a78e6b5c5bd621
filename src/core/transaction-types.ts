/**
 * Each backend's entry point adds `{ tx, isolation }` here under its own name. So an app gets the
 * types of the backend that it imports, and the root import needs no types of a driver.
 */
export interface TransactionTypes {}

type Imported<Field extends string, Otherwise> = [keyof TransactionTypes] extends [never]
  ? Otherwise
  : FieldOf<TransactionTypes[keyof TransactionTypes], Field>;
type FieldOf<Types, Field extends string> = Types extends Record<Field, infer Type> ? Type : never;

/** The levels of a backend that names none, from the weakest to the strictest. */
export const SQL_ISOLATIONS = ['read committed', 'repeatable read', 'serializable'] as const;
export type SqlIsolation = (typeof SQL_ISOLATIONS)[number];

export type DefaultTransaction = Imported<'tx', unknown>;
export type IsolationLevel = Imported<'isolation', SqlIsolation>;
