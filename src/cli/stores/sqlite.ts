import { existsSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { Connection } from '../../backends/sqlite/connection.js';
import type { DatabaseClass, SqliteDatabase } from '../../backends/sqlite/driver.js';
import { LOCATION_CHECKS, Schema } from '../../backends/sqlite/schema.js';
import { SqliteBackend } from '../../backends/sqlite/sqlite-backend.js';
import { messageOf } from '../../core/events.js';
import type { Arguments } from '../arguments.js';
import { badUsage, Failure } from '../failure.js';
import { loadDriver } from './driver.js';
import type { Store } from './store.js';
import type { StoreUrl } from './url.js';

function schemaFrom(args: Arguments): Schema {
  const table = args.text('table');
  const { accepts, expected } = LOCATION_CHECKS.table;
  if (table && !accepts(table)) badUsage(`--table must be ${expected}.`);
  return new Schema(table);
}

export function sqlFor(args: Arguments): string {
  return schemaFrom(args).sql;
}

class SqliteStore implements Store {
  readonly location: string;
  private opened: SqliteDatabase | undefined;

  constructor(
    private readonly Database: DatabaseClass,
    private readonly file: string,
    private readonly schema: Schema,
    private readonly timeoutMs: number,
  ) {
    this.location = `table ${schema.table}`;
  }

  get backend(): SqliteBackend {
    const backend = new SqliteBackend({ database: this.database, table: this.schema.table });
    backend.useTimeout(this.timeoutMs);
    return backend;
  }

  async check(): Promise<void> {
    if (!existsSync(this.file)) {
      const remedy = this.prismaFile() ?? 'A relative path starts at the current folder.';
      throw new Failure('failed', `There is no file ${resolve(this.file)}. ${remedy}`);
    }
    if (await this.read((connection) => this.schema.isComplete(connection))) return;
    if (await this.exists()) {
      throw new Failure(
        'failed',
        `The ${this.location} has lost an index or a companion table. Run the subcommand migrate first. The app can keep running.`,
      );
    }
    const remedy =
      (await this.elsewhere()) ??
      'Check the file in the URL. If the app has never run on it, the subcommand migrate makes the table.';
    throw new Failure('failed', `The database has no ${this.location} for records. ${remedy}`);
  }

  async checkEmptiness(): Promise<string | undefined> {
    const anyRecord = `SELECT 1 FROM ${this.schema.nameOf('')} LIMIT 1`;
    if (await this.read((connection) => connection.value(anyRecord))) return undefined;
    const remedy = (await this.elsewhere()) ?? 'If the app has had calls, check the URL.';
    return `The ${this.location} has no record, not even a finished one. ${remedy}`;
  }

  async planMigration(): ReturnType<NonNullable<Store['planMigration']>> {
    const run = async (): Promise<undefined> => {
      await this.use((connection) => this.schema.migrate(connection, this.timeoutMs));
    };
    return { effect: (await this.effectOfMigration()).trim(), run };
  }

  close(): void {
    this.opened?.close();
  }

  /** Opening makes a missing file, so it is put off until that has been checked or confirmed. */
  private get database(): SqliteDatabase {
    return (this.opened ??= new this.Database(resolve(this.file), {}));
  }

  private async effectOfMigration(): Promise<string> {
    if (!existsSync(this.file)) {
      return `The file ${resolve(this.file)} and its tables will be created. ${this.prismaFile() ?? ''}`;
    }
    return (await this.exists())
      ? 'The tables will be brought up to this release. Every record stays.'
      : `The tables will be created. ${(await this.elsewhere()) ?? ''}`;
  }

  private async use<Result>(work: (connection: Connection) => Promise<Result>): Promise<Result> {
    try {
      return await work(new Connection(this.database));
    } catch (error) {
      throw new Failure('failed', `Could not use ${resolve(this.file)}: ${messageOf(error)}`);
    }
  }

  private read<Result>(work: (connection: Connection) => Result): Promise<Result> {
    return this.use((connection) => connection.waitToRead(this.timeoutMs, () => work(connection)));
  }

  private exists(): Promise<boolean> {
    return this.read((connection) => this.schema.exists(connection));
  }

  private async elsewhere(): Promise<string | undefined> {
    const others = await this.read((connection) => this.schema.others(connection));
    const choices = others.map((table) => `--table '${table}'`).join(' or ');
    return choices ? `There is another table for records: try ${choices}.` : undefined;
  }

  /** Prisma 6 starts a relative path at the folder of its schema. */
  private prismaFile(): string | undefined {
    const path = join('prisma', this.file);
    return existsSync(path) ? `For Prisma's database, give --url 'sqlite:${path}'.` : undefined;
  }
}

export function connectSqlite(url: StoreUrl, args: Arguments, timeoutMs: number): Store {
  const schema = schemaFrom(args);
  if (url.file === ':memory:') badUsage('No other process can reach a database in memory.');
  const { name, driver } = loadDriver('better-sqlite3', 'node:sqlite');
  const Database = name === 'node:sqlite' ? Reflect.get(Object(driver), 'DatabaseSync') : driver;
  return new SqliteStore(Database as DatabaseClass, url.file!, schema, timeoutMs);
}
