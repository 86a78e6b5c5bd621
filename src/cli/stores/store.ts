import type { IdempotencyBackend } from '../../core/backend.js';
import type { Arguments } from '../arguments.js';
import type { LocationOption } from '../options.js';
import type { StoreUrl } from './url.js';

export interface Migration {
  /** What it will do, in words. */
  readonly effect: string;
  /** Resolves to a warning, if there is one. */
  run(): Promise<string | void>;
}

/** A backend that the command can reach by a URL. */
export interface StoreKind {
  readonly name: string;
  readonly schemes: readonly string[];
  readonly options: readonly LocationOption[];
  /** Loads the project's driver and connects. It writes nothing. */
  readonly connect: (url: StoreUrl, args: Arguments, timeoutMs: number) => Promise<Store>;
  /** Set for a backend without a schema. The stores of all others have `planMigration`. */
  readonly needsNoMigration?: true;
  readonly migrationSql?: (args: Arguments) => Promise<string>;
}

export interface Store {
  /** Not started. */
  readonly backend: IdempotencyBackend;
  /** Such as `prefix 'idempotency:'`. */
  readonly location: string;
  /** Throws if the backend cannot work here without a migration. */
  check?(): Promise<void>;
  /**
   * Called when nothing was found. Throws if the records are evidently elsewhere, and resolves to
   * a warning if they may be.
   */
  checkEmptiness?(): Promise<string | undefined>;
  planMigration?(): Promise<Migration>;
  close(): void;
}
