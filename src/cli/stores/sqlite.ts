import { existsSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { Connection } from '../../backends/sqlite/connection.js';
import type { DatabaseClass, SqliteDatabase } from '../../backends/sqlite/driver.js';
import { LOCATION_CHECKS, Schema } from '../../backends/sqlite/schema.js';
import { SqliteBackend } from '../../backends/sqlite/sqlite-backend.js';
import { messageOf } from '../../core/events.js';
import type { Arguments } from '../arguments.js';
import { badUsage, Failure } from '../failure.js';
import { DatabaseStore, nameFrom, type SchemaState } from './database-store.js';
import { loadDriver } from './driver.js';
import type { Migration, Store } from './store.js';
import type { StoreUrl } from './url.js';

function schemaFrom(args: Arguments): Schema {
  return new Schema(nameFrom(args, 'table', LOCATION_CHECKS.table));
}

export function sqlFor(args: Arguments): string {
  return schemaFrom(args).sql;
}

class SqliteStore extends DatabaseStore {
  private opened: SqliteDatabase | undefined;

  constructor(
    private readonly Database: DatabaseClass,
    private readonly file: string,
    private readonly schema: Schema,
    private readonly timeoutMs: number,
  ) {
    super('table', schema.table);
  }

  get backend(): SqliteBackend {
    const backend = new SqliteBackend({ database: this.database, table: this.schema.table });
    backend.useTimeout(this.timeoutMs);
    return backend;
  }

  override async check(): Promise<void> {
    if (existsSync(this.file)) return super.check();
    const remedy = this.prismaFile() ?? 'A relative path starts at the current folder.';
    throw new Failure('failed', `There is no file ${resolve(this.file)}. ${remedy}`);
  }

  override async planMigration(): Promise<Migration> {
    if (existsSync(this.file)) return super.planMigration();
    const effect = `The file ${resolve(this.file)} and its tables will be created. ${this.prismaFile() ?? ''}`;
    return { effect: effect.trim(), run: () => this.migrate() };
  }

  close(): void {
    this.opened?.close();
  }

  protected schemaState(): Promise<SchemaState> {
    return this.read((connection) => {
      if (this.schema.isComplete(connection)) return 'ready';
      return this.schema.exists(connection) ? 'incomplete' : 'missing';
    });
  }

  protected async hasAnyRecord(): Promise<boolean> {
    const anyRecord = `SELECT 1 FROM ${this.schema.nameOf('')} LIMIT 1`;
    return Boolean(await this.read((connection) => connection.value(anyRecord)));
  }

  protected async otherLocations(): Promise<string[]> {
    const others = await this.read((connection) => this.schema.others(connection));
    return others.map((table) => `--table '${table}'`);
  }

  protected migrate(): Promise<void> {
    return this.use((connection) => this.schema.migrate(connection, this.timeoutMs));
  }

  /** Opening makes a missing file, so it is put off until that has been checked or confirmed. */
  private get database(): SqliteDatabase {
    try {
      return (this.opened ??= new this.Database(resolve(this.file), {}));
    } catch (cause) {
      const remedy =
        'The path must name a file, in a folder that exists and that you may write to.';
      throw new Error(`${messageOf(cause)}. ${remedy}`, { cause });
    }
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
