import type { IdempotencyBackend } from '../../core/backend.js';
import type { OptionCheck } from '../../core/option-checks.js';
import type { Arguments } from '../arguments.js';
import { badUsage, Failure } from '../failure.js';
import type { LocationOption } from '../options.js';
import type { Migration, Store } from './store.js';

/** `incomplete`: the table or collection of records is there, but not all that goes with it. */
export type SchemaState = 'missing' | 'incomplete' | 'ready';

/** The value of an option such as `--table`, checked by the backend's own rule. */
export function nameFrom(
  args: Arguments,
  option: LocationOption,
  { accepts, expected }: OptionCheck,
): string | undefined {
  const name = args.text(option);
  return name === undefined || accepts(name) ? name : badUsage(`--${option} must be ${expected}.`);
}

/** A store with a schema. A subclass looks at its database, and this class tells the operator. */
export abstract class DatabaseStore implements Store {
  abstract readonly backend: IdempotencyBackend;
  readonly location: string;

  constructor(
    private readonly noun: 'table' | 'collection',
    name: string,
  ) {
    this.location = `${noun} ${name}`;
  }

  async check(): Promise<void> {
    const state = await this.schemaState();
    if (state === 'ready') return;
    if (state === 'incomplete') {
      throw new Failure(
        'failed',
        `The ${this.location} was set up by an earlier release, or this user cannot see all that goes with it. Run the subcommand migrate first. The app can keep running.`,
      );
    }
    const remedy =
      (await this.elsewhere()) ??
      `Check the database in the URL, and the user's rights. If the app has never run on it, the subcommand migrate makes the ${this.noun}.`;
    throw new Failure('failed', `The database has no ${this.location} for records. ${remedy}`);
  }

  async checkEmptiness(): Promise<string | undefined> {
    if (await this.hasAnyRecord()) return undefined;
    const remedy = (await this.elsewhere()) ?? 'If the app has had calls, check the URL.';
    return `The ${this.location} has no record, not even a finished one. ${remedy}`;
  }

  async planMigration(): Promise<Migration> {
    const effect =
      (await this.schemaState()) === 'missing'
        ? `The ${this.noun}s will be created. ${(await this.elsewhere()) ?? ''}`.trim()
        : `The ${this.noun}s will be brought up to this release. Every record stays.`;
    return { effect, run: () => this.migrate() };
  }

  abstract close(): void;

  /** Unlike the backend's check at start-up, this needs no right to write. */
  protected abstract schemaState(): Promise<SchemaState>;
  protected abstract hasAnyRecord(): Promise<boolean>;
  /** The options that name each other place for records in the database, such as `--table 'keys'`. */
  protected abstract otherLocations(): Promise<string[]>;
  /** Resolves to a warning, if there is one. */
  protected abstract migrate(): Promise<string | void>;

  private async elsewhere(): Promise<string | undefined> {
    const choices = (await this.otherLocations()).join(' or ');
    return choices ? `There is another ${this.noun} for records: try ${choices}.` : undefined;
  }
}
